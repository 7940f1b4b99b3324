"""The Upscale widget: a new layer for each selected one, aligned with its source."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari
import psutil
from magicgui.widgets import CheckBox, FileEdit, LineEdit, PushButton
from napari import Viewer
from napari.layers import Image, Labels
from tqdm import tqdm

import sr_plugins
from sr_plugins.errors import InputError
from sr_plugins.napari.controls import (
    MessageLabel,
    create_device_box,
    create_form,
    describe_model,
    get_path,
    models_changed,
)
from sr_plugins.napari.cropping import CropControls
from sr_plugins.napari.panel import Run, RunPanel
from sr_plugins.napari.sources import Source, insert_layer, is_occluding
from sr_plugins.runtime.progress import Progress
from sr_plugins.viewing import metadata
from sr_plugins.viewing.layer_calls import LayerCall
from sr_plugins.viewing.metadata import LayerData

if TYPE_CHECKING:
    from sr_plugins.viewing.layer_results import LayerResult

_MAX_MEMORY_FRACTION = 0.5  # of the available memory; the pyramid and napari's copies need the rest
_UNCERTAINTY_ITEMSIZE = 4


class UpscaleWidget(RunPanel):
    layer_types = Image, Labels

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Run")
        self._crop = crop = CropControls(self.viewer)
        self.part, self.ranges, self.region = crop.part, crop.ranges, crop.region
        self.summary, self.result_size = MessageLabel(), MessageLabel()
        self.uncertainty = CheckBox(
            text="Add an uncertainty layer", tooltip="Each pixel's expected rms error"
        )
        self.more = CheckBox(text="More options")
        self.ensemble = CheckBox(
            text="Ensemble (8 times slower)", tooltip="The mean over eight flips and rotations"
        )
        self.device = create_device_box()
        self.model_file = FileEdit(
            label="Model file", tooltip="Ours, ONNX, a PyTorch checkpoint or a bioimage.io package"
        )
        self.install_button = PushButton(text="Install this model file")
        self.to_disk = CheckBox(text="Write to disk, as OME-Zarr")
        self.path = FileEdit(mode="w", filter="OME-Zarr (*.ome.zarr)", label="Save as")
        self.axes = LineEdit(label="Axes", tooltip="The file's letter for each axis, such as TYX")
        self._options = create_form(
            *(self.model_file, self.install_button, self.rgb, self.detect_labels),
            *(self.device, self.ensemble, self.to_disk),
        )
        self._destination = create_form(self.path, self.axes)
        model_form = self.layer, *self.list_call_controls(self.summary)
        form = create_form(*model_form, self.part, self.ranges, self.region, self.uncertainty)
        self.extend([form, self.more, self._options, self.result_size, self._destination])
        self.append(self.footer)
        for control in self.part, self.region, self.uncertainty, self.more, self.to_disk:
            control.changed.connect(self.refresh)
        # Deferred, because these events are emitted while the viewer's state is inconsistent.
        self._size_timer = self.create_timer(0, self._update_result_size)
        self._size_timer.setSingleShot(True)
        dims = self.viewer.dims.events
        for event in dims.order, dims.ndisplay, dims.point, dims.range:
            self.subscribe(event, self._schedule_size_update)
        self.subscribe(self.viewer.layers.events, self._on_layer_event)
        self.install_button.clicked.connect(lambda: self.start_run(self._prepare_installation))
        self.ranges.changed.connect(self._schedule_size_update)
        self.refresh()
        self._update_result_size()

    def refresh(self) -> None:
        self.summary.set_text(describe_model(self.model.value, self.scale.value))
        self._options.visible = self.more.value
        self._schedule_size_update()

    def prepare_run(self) -> Run:
        self._update_result_size()
        sources, model, device = self._list_sources(), self.model.value, self.device.value
        layers = list(map(self._get_layer_input, sources))
        path = self._get_path() if self._needs_disk(sources) else None
        options: dict[str, Any] = {"path": path, "letters": self.axes.value.strip() if path else ""}
        for name in "strength", "ensemble", "uncertainty", "detect_labels":
            options[name] = getattr(self, name).value
        parameters = self.parameters.value

        def upscale(progress: Progress) -> list[LayerResult]:
            from sr_plugins.viewing.layer_results import upscale_layers  # imports numba

            upscaler = sr_plugins.get(model, device=device, **parameters)
            return upscale_layers(upscaler, layers, progress=progress, **options)

        suffix = f"×{self.scale.value}" + f" Z {self.depth_scale.current_choice.lower()}" * (
            self.depth_scale.value != 1
        )
        add_results = partial(self._add_results, sources, suffix, device)
        return Run([source.layer for source in sources], upscale, add_results)

    def _get_layer_input(self, source: Source) -> tuple[LayerData, LayerCall]:
        """Planes beyond the chosen ones are context too, unless their axis gets new planes."""
        call, (data, attributes, layer_type) = self.get_call(source), source.get_layer_data()
        axis = call.context_axis
        is_cropped = axis is not None and source.shape[axis] < source.axes.shape[axis]
        if axis is not None and is_cropped and call.axes.get_factors(call.scale)[axis] == 1:
            call = replace(call, planes=source.index[axis])
            data = source.crop({axis: slice(None)}).data
        return (data, attributes, layer_type), call

    def _prepare_installation(self) -> Run:
        if (path := get_path(self.model_file)) is None:
            raise InputError("Choose a path under Model file.")

        def select_model(installed_path: Path) -> str:
            models_changed.emit()
            self.model.value = installed_path.stem
            return f"{installed_path.stem} is now in the model lists."

        return Run([], lambda _: sr_plugins.install(path), select_model)

    def _list_sources(self) -> list[Source]:
        sources = map(self.get_source, self.list_selected_layers())
        return [self._crop.crop_source(source, self.layer.value) for source in sources]

    def _add_results(
        self, sources: list[Source], suffix: str, device: str, results: list[LayerResult]
    ) -> str:
        # A blended result would be added to its source on screen, and saturate.
        hide_sources = not all(is_occluding(source.layer) for source in sources)
        names = [
            self._add_result(source, result, suffix, device, hide_sources)
            for source, result in zip(sources, results, strict=True)
        ]
        lines = [f"Added {', '.join(names)}."]
        if paths := dict.fromkeys(str(result.path) for result in results if result.path):
            lines.append(f"Written to {', '.join(paths)}.")
            if not all(metadata.is_axis_aligned(one.get_layer_data()[1]) for one in sources):
                lines.append(metadata.TRANSFORM_WARNING)
        lines += ["Sources are hidden, so that they do not blend with results."] * hide_sources
        if any(result.uncertainty for result in results):
            lines.append("Click an uncertainty layer's eye to show it.")
        return " ".join(lines)

    def _add_result(
        self, source: Source, result: LayerResult, suffix: str, device: str, hide_source: bool
    ) -> str:
        """Add a result above its source and that source's earlier results. Return its name."""
        source_id = str(source.layer.unique_id)
        related = [
            layer
            for layer in self.viewer.layers
            if layer is source.layer or layer.metadata.get(metadata.SOURCE_KEY) == source_id
        ]
        provenance = {"image": source.expression, "device": device, "napari": napari.__version__}
        layer_metadata = {
            metadata.RECORD_KEY: result.record.as_dict() | provenance,
            metadata.SOURCE_KEY: source_id,
            metadata.FILE_KEY: source.layer.metadata.get(metadata.FILE_KEY, {})
            | {"rgb": source.axes.colour},
        }
        create_layer: Callable[..., Any] = partial(
            source.create_result_layer, **source.get_geometry(result.levels[0].shape)
        )
        name = f"{source.layer.name} {suffix} {result.record.model}"
        layer = create_layer(result.levels, name=name, metadata=layer_metadata)
        insert_layer(self.viewer, layer, related)
        for other in related:
            other.visible = other.visible and not hide_source
        if result.uncertainty:
            uncertainty = create_layer(
                result.uncertainty,
                name=f"{name} uncertainty",
                metadata={metadata.SOURCE_KEY: source_id},
                **{"colormap": "inferno", "contrast_limits": None, "gamma": 1, "visible": False},
            )
            insert_layer(self.viewer, uncertainty, [layer])
        return str(layer.name)

    def _on_layer_event(self, event: Any) -> None:
        if event.type in ("data", "highlight") and event.sources[0] is self.region.value:
            self._schedule_size_update()

    def _schedule_size_update(self) -> None:
        self._size_timer.start()

    def _update_result_size(self) -> None:
        needs_disk, text = self.to_disk.value, ""
        with suppress(InputError):  # reported when Run is clicked
            source = self.get_source()
            self._crop.update_ranges(source)
            source, sources = self._crop.crop_source(source, source.layer), self._list_sources()
            needs_disk = self._needs_disk(sources)
            call = self.get_call(source)
            size = tqdm.format_sizeof(self._count_bytes(sources), "B")
            shape = " × ".join(map(str, call.get_result_shape(source.shape)))
            text = f"Result: {shape}, {source.dtype.name}, {size}"
            text += f" for the {len(sources)} selected layers." if len(sources) > 1 else "."
            if needs_disk and not self.to_disk.value:
                text += " That is too large for memory, so it is written to disk."
            if call.context_axis is not None:
                text += f" Context is along axis {source.layer.axis_labels[call.context_axis]}."
            letters = metadata.infer_file_axes(source.shape, source.attributes, call.axes).letters
            self.axes.native.setPlaceholderText(letters)
        self.result_size.set_text(text)
        self._destination.visible = needs_disk

    def _count_bytes(self, sources: list[Source]) -> int:
        extra = _UNCERTAINTY_ITEMSIZE * self.uncertainty.value
        return sum(
            prod(self.get_call(one).get_result_shape(one.shape)) * (one.dtype.itemsize + extra)
            for one in sources
        )

    def _needs_disk(self, sources: list[Source]) -> bool:
        max_bytes = _MAX_MEMORY_FRACTION * psutil.virtual_memory().available
        return bool(self.to_disk.value or self._count_bytes(sources) > max_bytes)

    def _get_path(self) -> Path:
        if (path := get_path(self.path)) is None:
            raise InputError("The result is written to disk. Choose a path under Save as.")
        return path if path.suffix.lower() == ".zarr" else Path(f"{path}.ome.zarr")
