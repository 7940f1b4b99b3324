"""The layers that display a preview, and the source layers that they replace on screen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image
from numpy.typing import NDArray

from sr_plugins.errors import InputError
from sr_plugins.napari.sources import (
    DISPLAY_ATTRIBUTES,
    Source,
    insert_layer,
    is_occluding,
    list_input_layers,
)
from sr_plugins.viewing.layer_calls import LayerCall
from sr_plugins.viewing.metadata import PREVIEW_KEY


def list_composite_layers(viewer: Viewer, layer: Image) -> list[Image]:
    """Return `layer` and the visible channels that are blended with it, bottom first."""
    if not layer.visible:
        raise InputError(f"{layer.name} is hidden. Show it, or select another layer.")
    composite: list[Image] = []
    for other in list_input_layers(viewer):
        if other.visible and _get_grid(other) == _get_grid(layer) and other.dtype != bool:
            composite.insert(0, other)
            if is_occluding(other) and layer in composite:
                break
            if is_occluding(other):
                composite = []
    return composite or [layer]


class PreviewLayers:
    """One layer for each source. Only changed attributes are set, since each causes a redraw."""

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.layers: list[Image] = []
        self._layout_key: object = None

    def update(
        self, sources: Sequence[Source], arrays: Sequence[NDArray[Any]], calls: Sequence[LayerCall]
    ) -> None:
        """Display `arrays` over the images, and under the Labels and Points above those."""
        originals = [source.layer for source in sources]
        below = [
            layer
            for layer in list_input_layers(self.viewer)
            if layer in originals or (layer.visible and is_occluding(layer))
        ]
        key = below[0], [(one, one.name, one.axis_labels, _get_grid(one)) for one in originals]
        if key != self._layout_key:
            self.clear()
            self._layout_key = key
        for index, (source, array, call) in enumerate(zip(sources, arrays, calls, strict=True)):
            original = source.layer
            attributes = {name: getattr(original, name) for name in DISPLAY_ATTRIBUTES}
            # The bottom layer occludes the sources, which would otherwise be added to the preview.
            attributes["blending"] = original.blending if index else "translucent_no_depth"
            attributes["opacity"] = original.opacity if index else 1
            geometry = source.get_block_geometry(call.get_result_shape(source.axes.shape))
            if index == len(self.layers):
                attributes |= {
                    "name": f"Preview of {original.name}",
                    "metadata": {PREVIEW_KEY: True},
                }
                layer = source.create_result_layer([array], **attributes, **geometry)
                self.layers.append(layer)
                insert_layer(self.viewer, layer, below + self.layers[:-1])
                continue
            layer = self.layers[index]
            for name, value in {"data": array, **geometry}.items():
                if not np.array_equal(getattr(layer, name), value, equal_nan=True):
                    setattr(layer, name, value)
            for name, value in attributes.items():
                if getattr(layer, name) != value:
                    setattr(layer, name, value)

    def clear(self) -> None:
        layers, self.layers = self.layers, []
        for layer in layers:
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)


def _get_grid(layer: Image) -> object:
    """Return a value that is equal for layers whose pixels coincide."""
    transform = layer.scale, layer.translate, layer.rotate, layer.shear, layer.affine.affine_matrix
    shape = layer.level_shapes[0][: layer.ndim]
    return layer.units, [np.ravel(part).tolist() for part in (shape, *transform)]
