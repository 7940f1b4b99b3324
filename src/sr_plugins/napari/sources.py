"""The pixels, axes and geometry of a layer that is the input of a widget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import NDArray

from sr_plugins.core.axes import Axes, Rgb, Step, resolve_axes
from sr_plugins.errors import InputError
from sr_plugins.samples.cropping import Index, crop_lazily
from sr_plugins.viewing.geometry import get_covered_region, overlay, scale_index
from sr_plugins.viewing.metadata import FILE_KEY, PREVIEW_KEY, LayerData, infer_axes

DISPLAY_ATTRIBUTES = "colormap", "contrast_limits", "gamma", "interpolation2d"
_SHARED_ATTRIBUTES = "rotate", "shear", "units", "axis_labels", "blending", "opacity", "rendering"
_IMAGE_ATTRIBUTES = *DISPLAY_ATTRIBUTES, "rgb", "projection_mode"
_LABELS_ATTRIBUTES = ("colormap",)
_RGB_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif"


def list_input_layers(viewer: Viewer, layer_types: Any = Image) -> list[Layer]:
    """Return the layers of these types, topmost first, without previews."""
    return [
        layer
        for layer in reversed(viewer.layers)
        if isinstance(layer, layer_types) and PREVIEW_KEY not in layer.metadata
    ]


def is_occluding(layer: Layer) -> bool:
    """Return whether a layer hides what is below it."""
    is_blended = layer.blending in ("additive", "minimum", "multiplicative") or layer.opacity < 1
    return isinstance(layer, Image) and not is_blended


def insert_layer(viewer: Viewer, layer: Layer, below: Sequence[Layer]) -> None:
    """Insert `layer` directly above the topmost of `below`, and keep the selection."""
    # napari has no public way. Restoring the selection would rebuild every panel's controls twice.
    layers = viewer.layers
    previous, layers._activate_on_insert = layers._activate_on_insert, False
    try:
        layers.insert(max(map(layers.index, below)) + 1, layer)
    finally:
        layers._activate_on_insert = previous


@dataclass(frozen=True)
class Source:
    """A crop of a layer's full-resolution pixels, whose spatial axes are the displayed ones."""

    layer: Layer
    axes: Axes  # of the whole layer
    index: Index
    pixels: Any = field(compare=False)  # of the whole layer

    @classmethod
    def from_layer(cls, viewer: Viewer, layer: Layer | None, rgb: Rgb = "auto") -> Self:
        if layer is None:
            if list_input_layers(viewer, Labels):
                raise InputError(
                    "A Labels layer cannot be used here, because a model interpolates between "
                    "labels. Open the image that it belongs to."
                )
            raise InputError("There is no image layer. Open an image, or use File > Open Sample.")
        offset = viewer.dims.ndim - layer.ndim  # a layer's axes are the viewer's last ones
        spatial = [axis - offset for axis in viewer.dims.order if axis >= offset][-2:]
        pixels = layer.data[0] if layer.multiscale else layer.data
        has_channels = getattr(layer, "rgb", False)
        rgb = _is_declared_rgb(layer) if rgb == "auto" else rgb
        channel_axis, dtype = -1 if has_channels else None, crop_lazily(pixels).dtype
        axes = resolve_axes(pixels.shape, dtype, channel_axis, has_channels and rgb, spatial)
        return cls(layer, axes, (slice(None),) * layer.ndim, pixels)

    @property
    def data(self) -> Any:
        return crop_lazily(self.pixels, self.index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`, without the cost of slicing a dask array of many chunks."""
        return np.broadcast_to(False, self.pixels.shape)[self.index].shape

    @property
    def dtype(self) -> Any:
        return crop_lazily(self.pixels).dtype

    @property
    def attributes(self) -> dict[str, Any]:
        """The layer's attributes that name and calibrate its axes."""
        names = "name", "scale", "translate", "rotate", "shear", "units", "axis_labels"
        attributes = {name: getattr(self.layer, name) for name in names}
        is_rgb = self.axes.channel is not None
        return attributes | {"affine": self.layer.affine.affine_matrix, "rgb": is_rgb}

    @property
    def steps(self) -> Mapping[str, Step]:
        return infer_axes(self.shape, self.attributes, self.axes.spatial).steps

    @property
    def stack_axes(self) -> list[int]:
        return [axis for axis in range(self.layer.ndim) if axis not in self.axes.spatial]

    @property
    def expression(self) -> str:
        """The Python expression for `data`, in napari's console."""
        slices = [":" if span.start is None else f"{span.start}:{span.stop}" for span in self.index]
        subscript = f"[{', '.join(slices)}]" if set(slices) != {":"} else ""
        return f"viewer.layers[{self.layer.name!r}].data{'[0]' * self.layer.multiscale}{subscript}"

    def crop(self, spans: Mapping[int, slice]) -> Self:
        """Restrict some axes, by their index, to a slice of the whole layer."""
        return replace(self, index=tuple(spans.get(*item) for item in enumerate(self.index)))

    def crop_to_current_plane(self, viewer: Viewer) -> Self:
        dims = viewer.dims
        if dims.ndisplay != 2 and self.layer.ndim > 2:
            raise InputError("A 3D view has no current plane. Switch the viewer to 2D.")
        # napari selects a layer's plane from the sliders alone.
        point = [0 if axis in dims.displayed else value for axis, value in enumerate(dims.point)]
        indices = np.round(self._convert_to_pixels(viewer, point)).astype(int).tolist()
        if any(not 0 <= indices[axis] < self.axes.shape[axis] for axis in self.stack_axes):
            raise InputError(f"{self.layer.name} has no plane at the sliders' position. Move them.")
        return self.crop(
            {axis: slice(indices[axis], indices[axis] + 1) for axis in self.stack_axes}
        )

    def crop_to_planes(
        self, viewer: Viewer, reference: Layer, ranges: Mapping[int, tuple[int, int]]
    ) -> Self:
        """Crop to the world extent of the first to last planes of `reference`, by negative axis."""
        corners = np.zeros((2, reference.ndim))
        for axis, (first, last) in ranges.items():
            corners[:, axis] = first - 0.499, last + 0.499
        low, high = (self._convert_from_layer(viewer, reference, corner) for corner in corners)
        spans = {}
        for axis in self.stack_axes:
            if axis - self.layer.ndim in ranges:
                first, last = sorted(round(corner[axis]) for corner in (low, high))
                spans[axis] = slice(max(first, 0), min(last + 1, self.axes.shape[axis]))
        if any(span.start >= span.stop for span in spans.values()):
            raise InputError(f"{self.layer.name} has no plane in that range. Move the sliders.")
        return self.crop(spans)

    def crop_to_shapes(self, viewer: Viewer, shapes: Shapes) -> Self:
        """Crop to the bounding box of the selected shapes, or of all if none is selected."""
        if not shapes.data:
            raise InputError(f"{shapes.name} has no shapes. Draw a rectangle in it.")
        indices = shapes.selected_data or range(len(shapes.data))
        vertices = np.concatenate([shapes.data[index] for index in indices])
        points = [self._convert_from_layer(viewer, shapes, vertex) for vertex in vertices]
        region = get_covered_region(np.array(points)[:, self.axes.spatial], self.axes.plane_shape)
        if region is None:
            raise InputError(f"The shapes of {shapes.name} are outside {self.layer.name}.")
        return self.crop(dict(zip(self.axes.spatial, region, strict=True)))

    def get_view_corners(self, viewer: Viewer) -> NDArray[np.float64]:
        """Return the canvas's corners in row-major order, as (row, column) of the layer."""
        height, width = viewer.canvas.viewbox_size(viewer.layers)
        corners = [viewer.canvas_to_world((y, x)) for y in (0, height) for x in (0, width)]
        pixels = np.array([self._convert_to_pixels(viewer, corner) for corner in corners])
        return pixels[:, self.axes.spatial]

    def get_geometry(self, result_shape: Sequence[int]) -> dict[str, Any]:
        """Return the scale and translation of `data`, upscaled to `result_shape`."""
        corner = [span.start or 0 for span in self.index]
        return self._overlay(np.divide(result_shape, self.shape), corner)

    def get_block_geometry(self, result_shape: Sequence[int]) -> dict[str, Any]:
        """Return those of the block that covers `data`, in a result of the whole layer."""
        ndim, factors = self.layer.ndim, np.divide(result_shape, self.axes.shape)
        block = scale_index(self.index, self.axes.shape[:ndim], result_shape[:ndim])
        return self._overlay(factors, [span.start for span in block] / factors[:ndim])

    def get_layer_data(self) -> LayerData:
        """Return a snapshot of the cropped layer, which a worker thread may use."""
        _, attributes, layer_type = self.layer.as_layer_data_tuple()
        return (
            self.data,
            {**attributes, **self.get_geometry(self.shape), "multiscale": False},
            layer_type,
        )

    def create_result_layer(self, levels: list[Any], **overrides: Any) -> Layer:
        """Return a layer of `levels` with the source's type and display settings."""
        is_labels = isinstance(self.layer, Labels)
        names = *_SHARED_ATTRIBUTES, *(_LABELS_ATTRIBUTES if is_labels else _IMAGE_ATTRIBUTES)
        attributes = {name: getattr(self.layer, name) for name in names}
        attributes |= {"affine": self.layer.affine.affine_matrix.copy(), **overrides}
        data = levels if len(levels) > 1 else levels[0]
        result = (Labels if is_labels else Image)(data, multiscale=len(levels) > 1, **attributes)
        if not is_labels and "contrast_limits" not in overrides:
            result.contrast_limits_range = self.layer.contrast_limits_range
        return result

    def _overlay(self, factors: NDArray[np.float64], corner: Any) -> dict[str, Any]:
        names, ndim = ("scale", "translate", "rotate", "shear"), self.layer.ndim
        transform = {name: getattr(self.layer, name) for name in names}
        return overlay(factors[:ndim], range(ndim), corner=corner, **transform)

    def _convert_from_layer(self, viewer: Viewer, layer: Layer, point: Any) -> NDArray[np.float64]:
        world = layer.data_to_world(point) * _get_unit_factors(viewer, layer)
        return self._convert_to_pixels(viewer, [*viewer.dims.point[: -len(world)], *world])

    def _convert_to_pixels(self, viewer: Viewer, world: Any) -> NDArray[np.float64]:
        point = world[-self.layer.ndim :] / _get_unit_factors(viewer, self.layer)
        return np.asarray(self.layer.world_to_data(point))


def _is_declared_rgb(layer: Layer) -> bool:
    """Return whether a layer's file declares color. napari infers `rgb` from the shape alone."""
    is_bitmap = str(layer.source.path).lower().endswith(_RGB_SUFFIXES)
    return bool(layer.metadata.get(FILE_KEY, {}).get("rgb", is_bitmap))


def _get_unit_factors(viewer: Viewer, layer: Layer) -> NDArray[np.float64]:
    """Return the size of each of a layer's units in the viewer's, which are another layer's."""
    pairs = zip(layer.units, (viewer.layers.units or layer.units)[-layer.ndim :], strict=True)
    return np.array([(1 * layer_unit).to(unit).magnitude for layer_unit, unit in pairs], float)
