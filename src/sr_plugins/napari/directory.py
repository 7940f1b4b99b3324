"""The Directory widget: every image file of a directory, as `sr-plugins upscale` processes them."""

from collections import Counter
from pathlib import Path

from magicgui.widgets import CheckBox, ComboBox, FileEdit, LineEdit
from napari import Viewer

import sr_plugins
from sr_plugins.errors import InputError
from sr_plugins.napari.controls import (
    MessageLabel,
    TextTable,
    create_form,
    describe_model,
    get_path,
)
from sr_plugins.napari.jobs import Job, capture_file_warnings
from sr_plugins.napari.panel import Run, RunPanel
from sr_plugins.runtime.progress import Progress

_SUFFIXES = ".ome.tif", ".ome.zarr", ".tif", ".png"


class DirectoryWidget(RunPanel):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Run")
        self.input_directory = FileEdit(mode="d", label="Input")
        self.output_directory = FileEdit(mode="d", label="Output")
        choices = [("As each input", None), *((suffix, suffix) for suffix in _SUFFIXES)]
        self.suffix = ComboBox(choices=choices, label="Format")
        self.axes = LineEdit(label="Axes", tooltip="Replaces each file's own, such as TYX")
        self.uncertainty = CheckBox(text="Write uncertainty maps too")
        self.overwrite = CheckBox(text="Overwrite existing results")
        self.summary, self.outcomes = MessageLabel(), TextTable()
        self.outcomes.min_height = 160
        self._rows: list[tuple[str, str, str]] = []  # the worker thread appends to it
        paths = self.input_directory, self.output_directory, self.suffix, self.axes
        options = self.detect_labels, self.uncertainty, self.overwrite
        form = create_form(*paths, *self.list_call_controls(self.summary), *options)
        self.extend([form, self.footer, self.outcomes])
        self.refresh()

    def refresh(self) -> None:
        self.summary.set_text(describe_model(self.model.value, self.scale.value))

    def prepare_run(self) -> Run:
        source, target = get_path(self.input_directory), get_path(self.output_directory)
        if source is None or target is None:
            raise InputError("Choose an input directory and an output directory.")
        model, suffix, axes = self.model.value, self.suffix.value, self.axes.value.strip() or None
        settings = {"scale": self.scale.value, "strength": self.strength.value}
        uncertainty, overwrite = self.uncertainty.value, self.overwrite.value
        parameters, detect_labels = self.parameters.value, self.detect_labels.value
        depth_scale, context = self.depth_scale.value, self.context.value.lower() or None
        rows = self._rows = []
        self.outcomes.clear_rows()

        def get_name(path: Path) -> str:
            return str(path).removeprefix(str(source)).lstrip("/\\") or path.name

        def upscale_files(progress: Progress) -> None:
            from sr_plugins.files import batch, destinations, file_upscaler  # imports numba
            from sr_plugins.files.stack_options import StackOptions

            plan = destinations.plan_jobs([source], target, suffix, uncertainty=uncertainty)
            is_isotropic = depth_scale == "isotropic"
            scale_z = None if is_isotropic or depth_scale == 1 else depth_scale
            upscaler = file_upscaler.FileUpscaler(
                sr_plugins.get(model, **parameters),
                settings,
                axes,
                overwrite,
                detect_labels=detect_labels,
                stack=StackOptions(scale_z, is_isotropic, context),
            )
            rows.extend((get_name(path), "ignored", "It is not an image.") for path in plan.ignored)
            rows.extend((get_name(path), "excluded", why) for path, why in plan.excluded.items())
            with capture_file_warnings(lambda name, text: rows.append((name, "warning", text))):
                for outcome in batch.run(upscaler, plan.jobs, progress):
                    rows.append((get_name(outcome.job.source), outcome.status, outcome.reason))

        def summarize_outcomes(_: None) -> str:
            counts = Counter(status for _, status, _ in rows)
            return ", ".join(f"{status}: {count}" for status, count in counts.items()).capitalize()

        return Run([], upscale_files, summarize_outcomes)

    def on_job_progress(self, job: Job) -> None:
        super().on_job_progress(job)
        self._show_outcomes()

    def on_job_finished(self, job: Job) -> None:
        self._show_outcomes()
        super().on_job_finished(job)

    def _show_outcomes(self) -> None:
        if rows := self._rows[self.outcomes.native.rowCount() :]:
            self.outcomes.append_rows(["File", "Outcome", "Reason"], *rows)
