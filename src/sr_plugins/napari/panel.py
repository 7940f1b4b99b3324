"""The base classes of the widgets: shared settings, a status line, and one job at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from magicgui.widgets import Container, ProgressBar, PushButton
from napari import Viewer
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QCoreApplication, QTimer
from qtpy.QtWidgets import QMainWindow, QOpenGLWidget

from sr_plugins.napari import controls
from sr_plugins.napari.controls import DynamicComboBox, MessageLabel, create_group
from sr_plugins.napari.jobs import Job, JobCancelled, Task, format_error
from sr_plugins.napari.parameters import ParameterControls
from sr_plugins.napari.sources import Source, list_input_layers
from sr_plugins.viewing.layer_calls import LayerCall, resolve_call

_MIN_POLL_INTERVAL_MS, _MAX_POLL_INTERVAL_MS = 4, 100
_POLL_DELAY_FRACTION = 0.03  # of a job's duration; frequent polling would take a core from it
_SHARED_CONTROLS = (
    *("model", "parameters", "scale", "depth_scale", "context", "strength"),
    *("rgb", "detect_labels"),
)


class Panel(Container):
    """A dock widget. Subclasses lay out the controls that they use, and then call `refresh`.

    The panels of one viewer keep their shared controls equal, and `layer` follows the selection.
    """

    layer_types: ClassVar[Any] = Image
    _open_panels: ClassVar[list[Panel]] = []

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(labels=False)
        # napari's proxy wraps a layer anew at each access, which breaks identity comparisons.
        self.viewer = getattr(viewer, "__wrapped__", viewer)
        self.is_closed = False
        self.model, self.scale = controls.create_model_box(), controls.create_scale_box()
        self.strength, self.rgb = controls.create_strength_slider(), controls.create_rgb_box()
        self.depth_scale, self.context = (
            controls.create_depth_scale_box(),
            controls.create_context_box(),
        )
        self.parameters, self.detect_labels = ParameterControls(), controls.create_labels_box()
        self.layer = DynamicComboBox(self.list_layer_choices, label="Layer")
        self.status = MessageLabel()
        self._selected_layers: list[Layer] = []
        self._job: Job | None = None
        self._poll_timer = self.create_timer(_MIN_POLL_INTERVAL_MS, self._poll_job)
        self._connections: list[tuple[Any, Any]] = []
        self._dock: Any = None
        for sibling in self._list_siblings():
            self._copy_settings(sibling)
            self._select_layers(sibling._selected_layers)
        self._open_panels.append(self)
        self._select_layers(self.viewer.layers.selection)
        for name in _SHARED_CONTROLS:
            getattr(self, name).changed.connect(self._on_setting_changed)
        self.layer.changed.connect(self._on_layer_chosen)
        self.subscribe(controls.models_changed, self.reset_choices)
        self.subscribe(self.viewer.layers.selection.events.changed, self._follow_selection)
        self.subscribe(self.viewer.layers.events.removing, self._make_canvas_current)
        self.subscribe(self.viewer.layers.events.removed, self._dispatch_removal)
        self.native_parent_changed.connect(self._on_parent_changed)
        # Closing the window destroys the widget, but quitting the application may not.
        self.native.destroyed.connect(self._shut_down)
        QCoreApplication.instance().aboutToQuit.connect(self._shut_down)

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def list_layer_choices(self) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in list_input_layers(self.viewer, self.layer_types)]

    def list_selected_layers(self) -> list[Layer]:
        """Return the last selection that had an input layer, bottom first, or else `layer`."""
        selected = [layer for layer in self.viewer.layers if layer in self._selected_layers]
        return selected or [self.layer.value]

    def get_source(self, layer: Layer | None = None) -> Source:
        chosen = self.layer.value if layer is None else layer
        return Source.from_layer(self.viewer, chosen, self.rgb.value)

    def list_call_controls(self, summary: MessageLabel) -> list[Any]:
        """Return the controls of the model and its call, in the order of a form."""
        scales = self.scale, self.depth_scale, self.context, self.strength
        return [self.model, summary, self.parameters, *scales]

    def get_call(self, source: Source) -> LayerCall:
        """Return the call on `source` that the scale and context controls describe."""
        context: Any = "" if isinstance(source.layer, Labels) else self.context.value
        choices = self.scale.value, self.depth_scale.value, context
        return resolve_call(source.axes, source.attributes, *choices)

    def refresh(self) -> None:
        """Update the widget from its settings and the viewer."""

    def reset_choices(self, *_: Any) -> None:
        """Update the lists of layers and models. napari calls this when the layers change."""
        if not self.is_closed:
            with self.layer.changed.blocked():
                super().reset_choices()
                self._select_layers(self.viewer.layers.selection)
            self.parameters.select_model(self.model.value)
            self.refresh()

    def subscribe(self, signal: Any, slot: Callable[..., object]) -> None:
        """Connect to a signal that outlives the widget, until the widget closes."""
        signal.connect(slot)
        self._connections.append((signal, slot))

    def create_timer(self, interval_ms: int, slot: Callable[[], None]) -> QTimer:
        timer = QTimer(self.native)
        timer.setInterval(interval_ms)
        timer.timeout.connect(slot)
        return timer

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show an exception from the block in the status line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.status.set_text(format_error(error), is_error=True)

    def start_job(self, task: Task) -> None:
        self._job = Job(task)
        self._poll_timer.start(_MIN_POLL_INTERVAL_MS)

    def cancel_job(self) -> None:
        if self._job:
            self._job.cancel()

    def on_job_progress(self, job: Job) -> None:
        if job.is_compiling and not job.is_cancelled:
            self.status.set_text("Compiling for this processor; later runs skip this.")

    def on_job_finished(self, job: Job) -> None:
        """Handle the job's result, in the GUI thread."""

    def on_layer_removed(self, layer: Layer) -> None:
        """Handle the removal of a layer from the viewer."""

    def on_undocked(self) -> None:
        """Handle the closing of the widget while the viewer stays open."""

    def _list_siblings(self) -> list[Panel]:
        return [one for one in self._open_panels if one.viewer is self.viewer and one is not self]

    def _copy_settings(self, sibling: Panel) -> None:
        for name in _SHARED_CONTROLS:
            control = getattr(self, name)
            with control.changed.blocked():
                if name == "model":
                    control.reset_choices()  # the sibling may list a newly installed model
                if name == "parameters":
                    control.select_model(self.model.value)
                control.value = getattr(sibling, name).value

    def _on_setting_changed(self) -> None:
        self.parameters.select_model(self.model.value)
        for sibling in self._list_siblings():
            sibling._copy_settings(self)
            sibling.refresh()
        self.refresh()

    def _follow_selection(self) -> None:
        with self.layer.changed.blocked():
            self.layer.reset_choices()
            self._select_layers(self.viewer.layers.selection)
        self.refresh()

    def _select_layers(self, layers: Any) -> None:
        if selected := [layer for layer in self.layer.choices if layer in layers]:
            self._selected_layers = selected
            if self.layer.value not in selected:
                self.layer.value = selected[0]

    def _on_layer_chosen(self, layer: Layer) -> None:
        if layer in self.viewer.layers.selection:
            self.refresh()
        else:
            self.viewer.layers.selection.active = layer

    def _poll_job(self) -> None:
        if (job := self._job) is None or self.is_closed:
            self._poll_timer.stop()
        elif job.future.done():
            self._job = None
            with self.report_errors():
                self.on_job_finished(job)
        else:
            self.on_job_progress(job)
            interval = round(1000 * _POLL_DELAY_FRACTION * (time.monotonic() - job.start_time))
            self._poll_timer.start(min(max(interval, _MIN_POLL_INTERVAL_MS), _MAX_POLL_INTERVAL_MS))

    def _dispatch_removal(self, event: Any) -> None:
        self._selected_layers = [one for one in self._selected_layers if one is not event.value]
        self.on_layer_removed(event.value)

    def _on_parent_changed(self, parent: Any) -> None:
        if self.native.parent() is not None:
            self._dock = self.native.parent()
        elif self._dock is not None and not self.is_closed:
            self.is_closed = True
            self.on_undocked()
            self._shut_down()

    def _make_canvas_current(self) -> None:
        """napari 0.10 frees a layer in whichever OpenGL context is current, and can then crash."""
        window = self._dock
        while window is not None and not isinstance(window, QMainWindow):
            window = window.parent()
        if window is not None and (canvas := window.centralWidget().findChild(QOpenGLWidget)):
            canvas.makeCurrent()

    def _shut_down(self, *_: Any) -> None:
        self.is_closed = True
        self.cancel_job()
        self._open_panels[:] = [panel for panel in self._open_panels if panel is not self]
        while self._connections:
            signal, slot = self._connections.pop()
            signal.disconnect(slot)


@dataclass(frozen=True)
class Run:
    input_layers: list[Layer]  # removing one cancels the task
    task: Task
    handle_result: Callable[[Any], str]  # runs in the GUI thread, and returns the status text


class RunPanel(Panel):
    """A panel whose job is started by a button, shows its progress, and can be cancelled."""

    def __init__(self, viewer: Viewer, button_text: str) -> None:
        super().__init__(viewer)
        self.run_button = PushButton(text=button_text)
        self.cancel_button, self.progress_bar = PushButton(text="Cancel"), ProgressBar(max=100)
        self._progress_row = create_group(
            self.progress_bar, self.cancel_button, layout="horizontal"
        )
        self.footer = create_group(self.run_button, self._progress_row, self.status)
        self._progress_row.hide()
        self._run: Run | None = None
        self._removed_layer_name: str | None = None
        self.run_button.clicked.connect(lambda: self.start_run(self.prepare_run))
        self.cancel_button.clicked.connect(self._cancel_run)
        self.subscribe(self.viewer.layers.selection.events.changed, self._clear_error)

    def prepare_run(self) -> Run:
        """Validate the settings, and return the run that they describe."""
        raise NotImplementedError

    def on_job_progress(self, job: Job) -> None:
        super().on_job_progress(job)
        self.progress_bar.value = int(100 * job.fraction_done)

    def on_job_finished(self, job: Job) -> None:
        self._set_running(False)
        run, self._run = self._run, None
        assert run is not None
        if (name := self._removed_layer_name) is not None:
            self.status.set_text(f"Stopped, because the layer {name} was removed.", is_error=True)
        elif isinstance(job.future.exception(), JobCancelled):
            self.status.set_text("Cancelled.")
        else:
            self.status.set_text(run.handle_result(job.future.result()))

    def on_layer_removed(self, layer: Layer) -> None:
        if self._run and layer in self._run.input_layers:
            self._removed_layer_name = layer.name
            self.cancel_job()

    def start_run(self, prepare: Callable[[], Run]) -> None:
        if self.is_busy:
            return
        with self.report_errors():
            self._run = prepare()
            self._removed_layer_name, self.progress_bar.value = None, 0
            self.status.set_text("")
            self._set_running(True)
            self.start_job(self._run.task)

    def _cancel_run(self) -> None:
        self.status.set_text("Cancelling…")
        self.cancel_job()

    def _clear_error(self) -> None:
        if self.status.is_error:
            self.status.set_text("")

    def _set_running(self, is_running: bool) -> None:
        self.run_button.visible, self._progress_row.visible = not is_running, is_running
