"""The latency and the overhead of the napari widgets, and the manual's screenshots.

python benchmarks/widgets.py latency                  # both need a display, or xvfb-run -a
python benchmarks/widgets.py screenshots docs/images
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import sr_plugins

_VIEW_SIDE = 256  # pixels of the layer


def measure_seconds(action: Callable[[], object], widget: Any = None) -> float:
    """Return the time until `widget` is idle and the screen is drawn."""
    from qtpy.QtWidgets import QApplication

    start = time.perf_counter()
    action()
    QApplication.processEvents()
    while widget is not None and widget.is_busy:
        time.sleep(0.001)
        QApplication.processEvents()
    QApplication.processEvents()
    return time.perf_counter() - start


def open_widget(viewer: Any, name: str) -> Any:
    viewer.window.remove_dock_widget("all")
    return viewer.window.add_plugin_dock_widget("sr-plugins", name)[1]


def measure_latency(viewer: Any, repeat_count: int) -> None:
    stack = viewer.open_sample("sr-plugins", "stack")[0]
    stack.data = np.tile(stack.data, (1, 5, 5))
    viewer.window.resize(1200, 720)
    measure_seconds(viewer.reset_view)
    for name in "Upscale", "Check", "Train", "Preview":
        seconds = measure_seconds(lambda name=name: open_widget(viewer, name))
        print(f"Opening {name}: {seconds:.2f} s")
    widget = open_widget(viewer, "Preview")
    print(f"First preview, with imports: {measure_seconds(widget.refresh, widget):.2f} s")
    camera, rng = viewer.scene.camera, np.random.default_rng(0)
    camera.zoom = min(viewer.canvas.size) / _VIEW_SIDE / stack.scale[-1]
    measure_seconds(widget.refresh, widget)

    def pan_view() -> None:
        camera.center = stack.data_to_world((0, *rng.uniform(400, 1500, 2)))[1:]

    def step_plane() -> None:
        viewer.dims.set_current_step(0, (viewer.dims.current_step[0] + 1) % len(stack.data))

    for action in pan_view, step_plane:
        times = []
        for _ in range(repeat_count):
            previous = widget.preview_layers[0].data
            times.append(measure_seconds(action, widget))
            if np.array_equal(previous, widget.preview_layers[0].data):
                raise SystemExit(f"The preview did not update: {widget.status.value}")
        print(f"{action.__name__}: median {median(times):.2f} s, maximum {max(times):.2f} s")
    print(f"{widget.model.value}, planes of {stack.data.shape[1:]}. {widget.status.value}")

    widget, upscaler = open_widget(viewer, "Upscale"), sr_plugins.get(sr_plugins.DEFAULT)
    ratios, pauses, insertions, baselines = [], [], [], []
    for _ in range(3):
        call_seconds = measure_seconds(lambda: upscaler(stack.data))
        start = time.perf_counter()
        iterations = [measure_seconds(widget.run_button.native.click)]
        while widget.is_busy:
            time.sleep(0.02)  # an idle event loop takes no processor time from the job
            iterations.append(measure_seconds(lambda: None))
        ratios.append((time.perf_counter() - start) / call_seconds)
        pauses.append(max(iterations[:-1]))
        insertions.append(iterations[-1])
        blank = np.zeros_like(viewer.layers.pop().data)
        baselines.append(measure_seconds(partial(viewer.add_image, blank, contrast_limits=(0, 1))))
        viewer.layers.pop()
        viewer.layers.selection.active = stack
    print(f"Upscale takes {median(ratios):.2f} times the call's {call_seconds:.2f} s")
    print(f"Longest pause: {median(pauses):.2f} s; adding the layer: {median(insertions):.2f} s")
    print(f"napari's own add_image, for an array of that size: {median(baselines):.2f} s")


def save_screenshots(viewer: Any, output_directory: Path) -> None:
    """Use only the simulated samples, which the project may distribute."""

    def save_screenshot(name: str, layer: Any, view_side: int) -> None:
        viewer.reset_view()
        viewer.scene.camera.zoom = min(viewer.canvas.size) / view_side / layer.scale[-1]
        measure_seconds(widget.refresh, widget)
        if widget.status.is_error:
            raise SystemExit(widget.status.value)
        viewer.screenshot(output_directory / f"napari-{name}.png", canvas_only=False, flash=False)

    viewer.window.resize(1200, 720)
    stack = viewer.open_sample("sr-plugins", "stack")[0]
    widget = open_widget(viewer, "Preview")
    save_screenshot("preview", stack, 110)
    widget = open_widget(viewer, "Check")
    widget.models.value = [sr_plugins.DEFAULT, "mcan-m"]
    measure_seconds(widget.run_button.native.click, widget)
    save_screenshot("check", stack, 160)
    widget = open_widget(viewer, "Upscale")
    widget.uncertainty.value = True
    measure_seconds(widget.run_button.native.click, widget)
    save_screenshot("upscale", stack, 160)
    viewer.layers.clear()
    coarse, sharp = viewer.open_sample("sr-plugins", "pair")
    widget = open_widget(viewer, "Train")
    widget.low.value = coarse
    measure_seconds(widget.run_button.native.click, widget)
    save_screenshot("train", sharp, 320)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("latency").add_argument("--repeats", type=int, default=15)
    commands.add_parser("screenshots").add_argument("output_directory", type=Path)
    options = parser.parse_args()
    import napari

    with TemporaryDirectory() as home:
        os.environ["SR_PLUGINS_HOME"] = home  # keeps the trained model out of the user's list
        viewer = napari.Viewer()
        if options.command == "latency":
            measure_latency(viewer, options.repeats)
        else:
            save_screenshots(viewer, options.output_directory)
        viewer.close()


if __name__ == "__main__":
    main()
