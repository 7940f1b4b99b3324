"""The Preview widget: the region in view, upscaled again whenever the view changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from magicgui.widgets import CheckBox, RadioButtons
from napari import Viewer
from napari.layers import Image, Layer

import sr_plugins
from sr_plugins.core.tiling import Region
from sr_plugins.errors import InputError
from sr_plugins.napari.controls import MessageLabel, create_form, describe_model, models_changed
from sr_plugins.napari.jobs import Job
from sr_plugins.napari.panel import Panel
from sr_plugins.napari.preview_layers import PreviewLayers, list_composite_layers
from sr_plugins.napari.sources import DISPLAY_ATTRIBUTES, Source
from sr_plugins.runtime.progress import Progress
from sr_plugins.viewing.geometry import crop_to_center, crop_to_right_half, get_covered_region
from sr_plugins.viewing.layer_calls import LayerCall

if TYPE_CHECKING:
    from sr_plugins.viewing.preview import Comparison

MODEL, BICUBIC, BOTH = "Model", "Bicubic", "Bicubic left, model right"
_DEBOUNCE_MS = 0  # merges the events of one iteration of the event loop
_MAX_SOURCE_SIDE, _MAX_RESULT_SIDE = 512, 2048  # a screen cannot resolve more
_MAX_VOLUME_SIDE = 192  # a new plane depends on about 36 others
_LAYER_EVENTS = {
    *DISPLAY_ATTRIBUTES,
    *("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"),
    *("name", "visible", "blending", "opacity"),
}


@dataclass(frozen=True)
class _Inputs:
    planes: tuple[Source, ...]
    calls: tuple[LayerCall, ...]
    model: str
    parameters: tuple[tuple[str, Any], ...]
    strength: float
    detect_labels: bool
    revision: int  # incremented when a layer's data or the list of models changes


@dataclass(frozen=True)
class _Request:
    inputs: _Inputs
    region: Region
    model_region: Region  # beside bicubic, only half is shown

    @property
    def crops(self) -> list[Source]:
        planes = self.inputs.planes
        return [one.crop(dict(zip(one.axes.spatial, self.region, strict=True))) for one in planes]


type _Render = Callable[[_Request, Source, Progress], Comparison]


class _Renderer:
    """Caches the last model and planes between requests. Only one job uses it at a time."""

    def __init__(self) -> None:
        self._load_model = lru_cache(1)(
            lambda model, parameters, revision: sr_plugins.get(model, **dict(parameters))
        )
        self._is_mask: dict[tuple[Layer, int], bool] = {}  # by layer and revision
        self._inputs: _Inputs | None = None
        self._previews: list[_Render] = []

    def __call__(self, request: _Request, progress: Progress) -> list[Comparison]:
        if (inputs := request.inputs) != self._inputs:
            create = partial(self._create_preview, inputs)
            self._previews = list(map(create, inputs.planes, inputs.calls, strict=True))
            self._inputs = inputs
        progress(0, 1)
        pairs = zip(self._previews, request.crops, strict=True)
        return [preview(request, crop, progress) for preview, crop in pairs]

    def _create_preview(self, inputs: _Inputs, plane: Source, call: LayerCall) -> _Render:
        from sr_plugins.viewing.layer_results import is_mask  # imports numba
        from sr_plugins.viewing.stack_preview import StackPreview

        if inputs.detect_labels and (key := (plane.layer, inputs.revision)) not in self._is_mask:
            self._is_mask[key] = is_mask(plane.pixels, plane.axes)
        upscaler = self._load_model(inputs.model, inputs.parameters, inputs.revision)
        strength = inputs.strength
        if inputs.detect_labels and self._is_mask[plane.layer, inputs.revision]:
            upscaler, strength, call = (
                sr_plugins.get("nearest"),
                1,
                replace(call, context_axis=None),
            )
        if (
            isinstance(call.scale, int)
            and call.context_axis is None
            and call.axes.spatial == plane.axes.spatial
        ):
            options = plane.axes.options
            preview = sr_plugins.Preview(
                upscaler, plane.data, call.scale, strength=strength, **options
            )
            return lambda request, crop, progress: preview(
                request.region, progress, model_region=request.model_region
            )
        stack_preview = StackPreview(upscaler, plane.pixels, call, strength, plane.axes.spatial)
        channels = (slice(None),) * (plane.axes.channel is not None)
        return lambda request, crop, progress: stack_preview(crop.index + channels, progress)


class PreviewWidget(Panel):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.summary = MessageLabel()
        self.view = RadioButtons(choices=[BOTH, MODEL, BICUBIC], value=BOTH, label="Show")
        self.live = CheckBox(value=True, text="Show the preview")
        self._display = PreviewLayers(self.viewer)
        self._renderer, self._revision = _Renderer(), 0
        self._dismissed_source: Image | None = None  # set when the user removes a preview layer
        self._request: _Request | None = None
        self._comparisons: list[Comparison] = []  # the result of `_request`, once it is rendered
        self._debounce_timer = self.create_timer(_DEBOUNCE_MS, self._update_preview)
        self._debounce_timer.setSingleShot(True)
        form = create_form(self.layer, *self.list_call_controls(self.summary), self.view)
        self.extend([form, self.live, self.status])
        for control in self.view, self.live:
            control.changed.connect(self.refresh)
        viewer = self.viewer
        for events in viewer.scene.camera.events, viewer.dims.events, viewer.canvas.events.size:
            self.subscribe(events, self._schedule_update)
        self.subscribe(viewer.layers.events, self._on_layer_event)
        self.subscribe(models_changed, self._invalidate_cache)
        self.refresh()

    @property
    def preview_layers(self) -> list[Image]:
        return self._display.layers

    @property
    def is_busy(self) -> bool:
        return super().is_busy or self._debounce_timer.isActive()

    def refresh(self) -> None:
        self.summary.set_text(describe_model(self.model.value, self.scale.value))
        self._schedule_update()

    def on_job_finished(self, job: Job) -> None:
        if job.is_cancelled:
            self._request = None
        else:
            if job.future.exception():
                self._display.clear()
            self._comparisons = job.future.result()
        self._update_preview()

    def on_layer_removed(self, layer: Layer) -> None:
        if layer in self.preview_layers:
            self._dismissed_source = self.layer.value
            self._schedule_update()

    def on_undocked(self) -> None:
        self._display.clear()

    def _on_layer_event(self, event: Any) -> None:
        """Handle the events that the layer list forwards from its layers."""
        if isinstance(layer := event.sources[0], Image) and layer not in self.preview_layers:
            if event.type == "data":
                self._invalidate_cache()
            elif event.type in _LAYER_EVENTS:
                self._schedule_update()

    def _invalidate_cache(self) -> None:
        self._revision += 1
        self._schedule_update()

    def _schedule_update(self) -> None:
        if not self.is_closed and not self._debounce_timer.isActive():
            self._debounce_timer.start()

    def _update_preview(self) -> None:
        if self.is_closed:
            return
        if self._dismissed_source is not None:
            self._display.clear()
            # Removing only the preview turns it off. Removing all layers does not.
            if self._dismissed_source in self.viewer.layers:
                self.live.value = False
        request, caption, self._dismissed_source = None, "", None
        with self.report_errors():
            if self.live.value:
                request, caption = self._create_request()
            else:
                self.status.set_text("")
        if request is None:
            self.cancel_job()
            self._request, self._comparisons, self._renderer = None, [], _Renderer()
            self._display.clear()
        elif request != self._request and super().is_busy:
            self.cancel_job()  # on_job_finished calls this method again
        elif request != self._request:
            self._request, self._comparisons = request, []
            self.status.set_text("Upscaling…")
            self.start_job(partial(self._renderer, request))
        elif self._comparisons:
            with self.report_errors():
                self._draw_preview(request)
                self.status.set_text(caption)

    def _create_request(self) -> tuple[_Request, str]:
        """Return the request for the current view, and its caption."""
        viewer, scale = self.viewer, self.scale.value
        if viewer.dims.ndisplay != 2:
            raise InputError("The preview shows one plane. Switch the viewer to 2D.")
        source = self.get_source()
        layers = list_composite_layers(viewer, source.layer)
        planes = tuple(self.get_source(layer).crop_to_current_plane(viewer) for layer in layers)
        corners = source.get_view_corners(viewer)
        visible = get_covered_region(corners, source.axes.plane_shape)
        if visible is None:
            raise InputError(f"{source.layer.name} is out of view. Pan back, or reset the view.")
        max_side = _MAX_SOURCE_SIDE if self.depth_scale.value == 1 else _MAX_VOLUME_SIDE
        region = crop_to_center(visible, min(max_side, _MAX_RESULT_SIDE // scale))
        size = " × ".join(str(span.stop - span.start) for span in region)
        caption = f"Showing the {size} pixels in view."
        if region != visible:
            caption = f"Showing the central {size} pixels. Zoom in to fill the view."
        model = self.model.value, tuple(self.parameters.value.items())
        settings = self.strength.value, self.detect_labels.value, self._revision
        inputs = _Inputs(planes, tuple(map(self.get_call, planes)), *model, *settings)
        half = crop_to_right_half(region, corners[1] - corners[0])
        return _Request(inputs, region, half if self.view.value == BOTH else region), caption

    def _draw_preview(self, request: _Request) -> None:
        planes = request.inputs.planes
        if self.view.value == BOTH:
            left, right, *_ = planes[0].get_view_corners(self.viewer)
            arrays = [comparison.side_by_side(right - left) for comparison in self._comparisons]
        else:
            name = "upscaled" if self.view.value == MODEL else "bicubic"
            arrays = [getattr(comparison, name) for comparison in self._comparisons]
        self._display.update(request.crops, arrays, request.inputs.calls)
