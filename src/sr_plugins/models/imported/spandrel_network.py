"""Builds a checkpoint's network with spandrel, from tensors that we have read ourselves."""

from typing import Any

import numpy as np
import onnx

from sr_plugins.core.model import Plane
from sr_plugins.engine.weights import Arrays
from sr_plugins.errors import import_optional


class SpandrelRunner:
    """Runs the network in PyTorch. spandrel pads a plane to the sizes that it takes."""

    def __init__(self, arrays: Arrays, device: str = "cpu") -> None:
        torch, spandrel = (
            import_optional(name, "torch", "A PyTorch checkpoint") for name in ("torch", "spandrel")
        )
        state = {name: torch.tensor(array) for name, array in arrays.items()}
        try:
            self.descriptor = spandrel.ModelLoader(device).load_from_state_dict(state).eval()
        except spandrel.UnsupportedModelError:
            raise ValueError(
                "its layers are not those of any MCAN, or of an architecture that spandrel knows. "
                "Export it to ONNX from its own code"
            ) from None
        if not isinstance(self.descriptor, spandrel.ImageModelDescriptor):
            raise ValueError("it is an inpainting model, which needs a mask")
        channels = self.descriptor.input_channels, self.descriptor.output_channels
        if channels not in ((1, 1), (3, 3)):
            raise ValueError(
                f"it maps {channels[0]} channels to {channels[1]}, not 1 to 1 or 3 to 3"
            )

    def __call__(self, plane: Plane, means: Any) -> tuple[Plane, Any]:
        import torch

        image = torch.tensor(np.ascontiguousarray(plane), device=self.descriptor.device)[None]
        return self.descriptor(image)[0].cpu().numpy(), None

    def trace(self) -> onnx.ModelProto:
        import torch

        from sr_plugins.models.imported.tracing import trace_network

        size = 24 + self.descriptor.size_requirements.get_padding(24, 24)[0]
        image = torch.zeros(1, self.descriptor.input_channels, size, size)
        return trace_network(self.descriptor, image)
