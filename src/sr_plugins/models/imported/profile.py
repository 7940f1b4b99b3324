"""What is measured once about an imported network, and decides how it runs."""

from dataclasses import dataclass, field
from typing import Any, Literal

type Backend = Literal["sr-plugins", "ONNX Runtime", "PyTorch"]
type Interval = tuple[float, float]


class UnsupportedOperationError(Exception):
    """The network is valid, but needs another back end than the engine."""


@dataclass(frozen=True)
class Geometry:
    """The sizes that a network takes. A plane is padded to them, and its result is cropped."""

    scale: int
    multiple: int = 1
    minimum: int = 1
    margin: int = 0  # the input pixels that convolutions without padding drop on each side
    fixed_shape: tuple[int, int] | None = None


@dataclass
class Profile:
    """Everything in it is JSON."""

    channels: int
    geometry: Geometry
    backend: Backend
    reason: str = ""  # for `backend`
    architecture: str = ""  # as spandrel names it
    reach: int | None = 0  # None if tiles would not match the whole plane
    graph: list[dict[str, Any]] | None = None  # from `serialize_graph`, if it was translated
    limits: Interval | None = None  # of a clip that follows the graph
    mean_names: list[str] = field(default_factory=list)  # of the ONNX tensors that span the plane
    input_range: Interval = (0, 1)  # the network's values for black and white
    output_range: Interval = (0, 1)
    verified_range: Interval = (0, 1)  # the network inputs for which the engine was checked
    plausible_range: Interval = (0, 1)  # of the engine's results; beyond it, a network diverges
