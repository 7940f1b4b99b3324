"""Helpers that drive the widgets in a real viewer. Without a display, use `xvfb-run -a pytest`."""

import os
import sys
import threading
import time
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

if not find_spec("napari"):
    pytest.skip("needs the [napari] extra", allow_module_level=True)
if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("needs a display", allow_module_level=True)

from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

TIMEOUT = 120  # seconds; only a deadlock takes this long, even with a cold kernel cache
TRANSFORMS = {
    "plain": {},
    "calibrated": {"scale": (2, 0.3, 0.5), "translate": (4, -7, 11), "units": ("um",) * 3},
    "flipped": {"scale": (1, -1, 2)},
    "affine": {
        "scale": (2, 0.3, 0.5),
        "translate": (4, -7, 11),
        "rotate": 25,
        "shear": (0, 0, 0.4),
        "affine": [[1, 0, 0, 2], [0, 0.9, 0.3, 5], [0, -0.2, 1.4, -8], [0, 0, 0, 1]],
    },
}


def create_image(*shape, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).random(shape), 1.2, axes=(-2, -1))
    return (4000 * smooth).astype(np.uint16)


def create_channels(viewer, shape=(3, 24, 32), **attributes):
    """Add three additive channels, and return their layers."""
    return viewer.add_image(
        create_image(3, *shape),
        channel_axis=0,
        name=["DAPI", "GFP", "RFP"],
        colormap=["blue", "green", "red"],
        contrast_limits=[(1500, 2500), (1400, 2600), (1300, 2700)],
        **attributes,
    )


def process_events():
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    process_events()
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)
        process_events()


def wait_until_idle(widget):
    wait_until(lambda: not widget.is_busy)
    return widget.status.value


def run_widget(widget):
    widget.run_button.native.click()
    return wait_until_idle(widget)


def open_widget(viewer, name, **values):
    widget = viewer.window.add_plugin_dock_widget("sr-plugins", name)[1]
    for control, value in values.items():
        getattr(widget, control).value = value
    return widget


def read_table(table):
    native = table.native
    columns = range(native.columnCount())
    return [
        [native.item(row, column).text() for column in columns] for row in range(native.rowCount())
    ]


def list_job_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("sr-plugins-job")]


class GatedArray:
    """A lazy array that records the size of each read, and blocks until `gate` is set."""

    def __init__(self, array):
        self.array, self.reads, self.gate = array, [], threading.Event()
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.size = array.size
        self.gate.set()

    def __getitem__(self, index):
        if threading.current_thread() is not threading.main_thread():
            self.reads.append(self.array[index].size)
            assert self.gate.wait(TIMEOUT)
        return self.array[index]


def assert_overlays(result, source, scale, axes, corner=0):
    """Assert that the pixel corners of `result` and `source` have equal world coordinates."""
    factors = np.array([scale if axis in axes else 1 for axis in range(source.ndim)])
    for edge in np.vstack([np.zeros(source.ndim), 7 * np.eye(source.ndim)]):
        np.testing.assert_allclose(
            result.data_to_world(edge * factors - 0.5),
            source.data_to_world(edge + corner - 0.5),
            atol=1e-9,
        )


def center_view(viewer, layer, center, side):
    """Show about `side` pixels around `center`."""
    viewer.scene.camera.center = layer.data_to_world(center)[-2:]
    viewer.scene.camera.zoom = max(viewer.canvas.size) / side / abs(layer.scale[-1])
