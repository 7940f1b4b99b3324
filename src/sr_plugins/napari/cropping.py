"""The controls that restrict a run to some planes, or to a region of each."""

from magicgui.widgets import ComboBox, Container, RangeSlider
from napari import Viewer
from napari.layers import Layer, Shapes

from sr_plugins.napari.controls import DynamicComboBox
from sr_plugins.napari.sources import Source, list_input_layers

WHOLE_LAYER, CURRENT_PLANE, PLANE_RANGE = "Whole layer", "Current plane", "Range of planes"


class CropControls:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self.part = ComboBox(choices=[WHOLE_LAYER, CURRENT_PLANE, PLANE_RANGE], label="Part")
        self.ranges = Container(visible=False, label="")
        self.ranges.margins = 0, 0, 0, 0
        self.region = DynamicComboBox(
            lambda: [
                ("Whole plane", None),
                *((layer.name, layer) for layer in list_input_layers(viewer, Shapes)),
            ],
            label="Region",
            tooltip="A Shapes layer: the bounding box of its selected shapes, or of all",
        )
        self._lengths: dict[int, int] = {}  # by negative axis index, which napari's layers share

    def update_ranges(self, source: Source) -> None:
        """Show one slider for each stack axis of `source`."""
        layer = source.layer
        lengths = {axis - layer.ndim: source.axes.shape[axis] for axis in source.stack_axes}
        if lengths != self._lengths:
            self._lengths = lengths
            self.ranges.clear()
            for axis, length in lengths.items():
                slider = RangeSlider(value=(0, length - 1), max=length - 1)
                slider.label = layer.axis_labels[axis]
                self.ranges.append(slider)
        self.ranges.visible = self.part.value == PLANE_RANGE

    def crop_source(self, source: Source, reference: Layer) -> Source:
        """The sliders count the planes of `reference`."""
        if self.part.value == CURRENT_PLANE:
            source = source.crop_to_current_plane(self._viewer)
        elif self.part.value == PLANE_RANGE:
            spans = {axis: one.value for axis, one in zip(self._lengths, self.ranges, strict=True)}
            source = source.crop_to_planes(self._viewer, reference, spans)
        if self.region.value is not None:
            source = source.crop_to_shapes(self._viewer, self.region.value)
        return source
