"""The Train widget: a named model, from a layer or a pair of layers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, FloatSpinBox, LineEdit
from napari import Viewer

import sr_plugins
from sr_plugins.errors import InputError
from sr_plugins.napari.controls import (
    DynamicComboBox,
    MessageLabel,
    create_device_box,
    create_form,
    get_path,
    models_changed,
)
from sr_plugins.napari.jobs import format_error
from sr_plugins.napari.panel import Run, RunPanel
from sr_plugins.napari.sources import Source
from sr_plugins.runtime.progress import Progress
from sr_plugins.samples.excerpts import infer_pair_scale
from sr_plugins.training.kinds import TRAINABLE

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

_UNPAIRED_SUMMARY = (
    "The model learns to restore the sharp layer from a degraded copy of it. A fifth is held out "
    "to score it."
)
_PAIRED_SUMMARY = (
    "The model learns to map the coarse layer to the sharp one. They must show the same scene, "
    "aligned. A fifth is held out to score it."
)


class TrainWidget(RunPanel):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Train")
        self.layer.label = "Sharp layer"
        self.low = DynamicComboBox(
            lambda: [("None: degrade the sharp one", None), *self.list_layer_choices()],
            label="Coarse layer",
        )
        self.summary = MessageLabel()
        self.model_name = LineEdit(value="my-scope", label="Name")
        self.minutes = FloatSpinBox(value=1, min=0.1, max=60, step=0.5, label="Minutes")
        self.more = CheckBox(text="More options")
        self.kind = ComboBox(choices=list(TRAINABLE), value="forest-agr", label="Kind")
        self.overwrite = CheckBox(text="Overwrite my model of this name")
        self.frame_axis = ComboBox(
            choices=[("None", None), *((f"Axis {axis}", axis) for axis in range(3))],
            label="Repeated frames",
            tooltip="The layer's axis that holds several exposures of one unchanging field",
        )
        self.device = create_device_box()
        self.path = FileEdit(mode="w", filter="*.safetensors", label="Save a copy as")
        self._options = create_form(self.frame_axis, self.device, self.path, self.overwrite)
        self._unsaved: tuple[object, Upscaler] | None = None  # with the inputs that trained it
        settings = self.layer, self.low, self.kind, self.scale, self.minutes, self.model_name
        self.extend([create_form(*settings), self.summary, self.more, self._options, self.footer])
        for control in self.low, self.more:
            control.changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        self._options.visible, self.scale.enabled = self.more.value, self.low.value is None
        self.summary.set_text(_UNPAIRED_SUMMARY if self.low.value is None else _PAIRED_SUMMARY)
        if self.low.value is not None:
            with suppress(InputError):  # reported when Train is clicked
                self._list_sources()

    def prepare_run(self) -> Run:
        sources = self._list_sources()
        name, overwrite = self.model_name.value.strip(), self.overwrite.value
        settings = {"model": self.kind.value, "scale": self.scale.value}
        settings |= {"frame_axis": self.frame_axis.value, "device": self.device.value}
        settings |= {"minutes": self.minutes.value, **sources[0].axes.options}
        inputs, steps = (sources, settings), sources[-1].steps
        unsaved = self._unsaved[1] if self._unsaved and self._unsaved[0] == inputs else None
        copy_path = get_path(self.path)

        def train(progress: Progress) -> Upscaler:
            from sr_plugins.registry import saving  # imports numba
            from sr_plugins.samples.pixel_size import get_pixel_size

            saving.get_install_path(name, overwrite=overwrite)  # raises before training
            if copy_path:
                saving.validate_output_path(copy_path, overwrite=overwrite)
            # A Picture stays lazy, whatever the type of its array.
            high, *low = ({one.layer.name: sr_plugins.io.Picture(one.data)} for one in sources)
            options: dict[str, Any] = settings | {
                "low": low[0] if low else None,
                "pixel_size": get_pixel_size(steps),
            }
            with _block_triton():
                return unsaved or sr_plugins.train(high, progress=progress, **options)

        def save_model(upscaler: Upscaler) -> str:
            self._unsaved = inputs, upscaler
            status = _install_model(upscaler, name, overwrite, copy_path)
            self._unsaved = None
            models_changed.emit()
            return status

        return Run([source.layer for source in sources], train, save_model)

    def _list_sources(self) -> list[Source]:
        """Return the sharp layer, and the coarse one if there is one, which then sets the scale."""
        high = self.get_source()
        if self.low.value is None:
            return [high]
        low = self.get_source(self.low.value)
        if low.layer is high.layer:
            raise InputError(f"{low.layer.name} is both the sharp and the coarse layer.")
        scale = infer_pair_scale(high.shape, low.shape, high.axes)
        if scale not in self.scale.choices:
            raise InputError(f"The pair's scale is {scale}, above {max(self.scale.choices)}.")
        self.scale.value = scale
        return [high, low]


@contextmanager
def _block_triton() -> Iterator[None]:
    """Make `import triton` fail, which torch.optim attempts and training does not need.

    Its copy of LLVM crashes the process once Mesa's OpenGL driver has loaded another.
    """
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get("triton") is None:
            sys.modules.pop("triton", None)


def _install_model(upscaler: Upscaler, name: str, overwrite: bool, copy_path: Path | None) -> str:
    """Install a trained model, and return the status text."""
    from sr_plugins.registry import saving
    from sr_plugins.scoring import holdout

    try:
        if copy_path:
            saving.save(upscaler, copy_path, overwrite=overwrite)
        sr_plugins.install(upscaler, name, overwrite=overwrite)
    except (OSError, sr_plugins.SRError) as error:
        hint = "The model is still in memory: Train now saves it without training again."
        raise sr_plugins.SRError(f"{format_error(error)} {hint}") from error
    report = holdout.held_out_report(upscaler)
    assert report is not None
    status = (
        f"{name} is now in the model lists. On held-out data it scores {report.mean.gain:+.2f} dB "
        f"over bicubic, and {report.mean.gain_over_smoothed:+.2f} dB over smoothed."
    )
    return "\n".join([status, *holdout.list_cautions(upscaler)])
