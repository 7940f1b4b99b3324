"""The Check widget: scores of several models on one layer."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from magicgui.widgets import Select
from napari import Viewer
from qtpy.QtWidgets import QAbstractItemView, QHeaderView

import sr_plugins
from sr_plugins.errors import InputError
from sr_plugins.napari.controls import MessageLabel, TextTable, create_form, list_model_choices
from sr_plugins.napari.panel import Run, RunPanel
from sr_plugins.runtime.progress import Progress

if TYPE_CHECKING:
    from sr_plugins.scoring.checking import Check

_INTRODUCTION = (
    "Does a model help on your data? This degrades the layer, and scores how well each model "
    "restores it. Click models to add or remove them."
)
_LEGEND = "Gain: dB over bicubic. s/Mpx: seconds per megapixel."
_MIN_VISIBLE_MODELS, _MIN_WIDTH_CHARACTERS = 4, 64


class CheckWidget(RunPanel):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Check")
        self.models = Select(
            choices=lambda _: [
                one for one in list_model_choices() if one[0] not in ("bicubic", "nearest")
            ],
            label="Models",
        )
        self.models.native.setSelectionMode(QAbstractItemView.SelectionMode.MultiSelection)
        self.models.min_height = _MIN_VISIBLE_MODELS * self.models.native.sizeHintForRow(0) + 8
        self.scores, self.limits = TextTable(), MessageLabel()
        self.min_width = _MIN_WIDTH_CHARACTERS * self.native.fontMetrics().averageCharWidth()
        self._shared_model: str | None = None
        form = create_form(self.layer, self.models, self.scale, self.depth_scale, self.context)
        self.extend([MessageLabel(_INTRODUCTION), form, self.footer, self.scores, self.limits])
        self.refresh()

    def refresh(self) -> None:
        if self.model.value != self._shared_model:
            self._shared_model = self.model.value
            names = {*self.models.value, self.model.value}
            self.models.value = [name for name in self.models.choices if name in names]

    def prepare_run(self) -> Run:
        self.scores.clear_rows()
        self.limits.set_text("")
        source, models, scale = self.get_source(), list(self.models.value), self.scale.value
        if not models:
            raise InputError("No model is selected. Click one or more in the list.")
        keywords, steps = self.get_call(source).keywords, source.steps
        parameters, mismatches = {self.model.value: self.parameters.value}, []

        def load_model(name: str) -> Any:
            from sr_plugins.samples import pixel_size  # slow to import

            with suppress(sr_plugins.SRError):  # `check` reports it, and goes on
                upscaler = sr_plugins.get(name, **parameters.get(name, {}))
                mismatches.append(
                    pixel_size.describe_mismatch(upscaler, pixel_size.get_pixel_size(steps))
                )
                return upscaler
            return name

        def check(progress: Progress) -> Check:
            upscalers = map(load_model, models)
            return sr_plugins.check(source.pixels, upscalers, progress=progress, **keywords)

        def show_result(result: Check) -> str:
            self.scores.append_rows(*result.table())
            table = self.scores.native
            table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
            header_height = table.horizontalHeader().sizeHint().height()
            table.setFixedHeight(header_height + table.verticalHeader().length() + 6)
            self.limits.set_text(f"{_LEGEND}\n\n{result.limits}")
            cautions = *filter(None, mismatches), *result.failures
            return "\n".join([f"{source.layer.name}, ×{scale}:", result.verdict, *cautions])

        return Run([source.layer], check, show_result)
