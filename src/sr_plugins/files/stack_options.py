"""Z scaling and context for files, whose axes are known by letter and may be calibrated."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from sr_plugins.core.adaptors import MAX_SCALE
from sr_plugins.core.axes import Axes, compute_isotropic_factor
from sr_plugins.errors import InputError
from sr_plugins.io import units

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

_UNNAMED_LETTERS = "QI"  # I is tifffile's, for a sequence of pages


@dataclass(frozen=True)
class StackOptions:
    """How a stack's third axis is used.

    Parameters
    ----------
    scale_z : float, optional
    isotropic : bool
        Whether Z is scaled to the result's X step, in place of `scale_z`.
    context : "z" or "t", optional
        The axis whose adjacent planes the model also gets.
    """

    scale_z: float | None = None
    isotropic: bool = False
    context: Literal["z", "t"] | None = None

    def __post_init__(self) -> None:
        if self.scale_z is not None and self.isotropic:
            raise InputError("Give either --scale-z or --isotropic.")
        if self.scale_z is not None and not 1 <= self.scale_z <= MAX_SCALE:
            raise InputError(f"--scale-z must be from 1 to {MAX_SCALE}, not {self.scale_z:g}.")

    def __bool__(self) -> bool:
        return self.scales_depth or self.context is not None

    @property
    def scales_depth(self) -> bool:
        return self.isotropic or self.scale_z is not None

    def name_axes(self, axes: Axes) -> Axes:
        """Give a file's only unnamed axis the letter that the options need, or raise InputError."""
        missing = {*"Z" * self.scales_depth, *(self.context or "").upper()} - {*axes.letters}
        unnamed = [letter for letter in axes.letters if letter in _UNNAMED_LETTERS]
        if len(missing) == len(unnamed) == 1:
            return replace(axes, letters=axes.letters.replace(unnamed[0], missing.pop()))
        if missing:
            raise InputError(
                f"Its axes are {axes.letters}, without {' or '.join(sorted(missing))}. If they are "
                "named wrongly, `upscale` takes others in --axes."
            )
        return axes

    def get_keywords(self, upscaler: Upscaler, axes: Axes, scale: Any) -> dict[str, Any]:
        """Return the keywords that differ from a call at `scale`, which is that of Y and X."""
        axes, keywords = self.name_axes(axes), dict[str, Any]()
        if self.context:
            keywords["context_axis"] = axes.letters.index(self.context.upper())
        if self.scales_depth:
            plane_factors = axes.get_factors(1 if scale is None else scale)
            factors = {letter: plane_factors[axes.letters.index(letter)] for letter in "YX"}
            factors["Z"] = self.scale_z or _find_isotropic_factor(axes, factors["X"])
            keywords["scale"] = upscaler.parse_scale(axes.compose_scale(factors))
        return keywords


def _find_isotropic_factor(axes: Axes, x_factor: float) -> float:
    z_step, x_step = axes.steps.get("Z"), axes.steps.get("X")
    if not (
        z_step and x_step and (z_size := units.convert_value(z_step.size, z_step.unit, x_step.unit))
    ):
        raise InputError(
            "--isotropic needs its Z and X steps in units of length, and it does not state them. "
            "Pass --pixel-size Z,Y,X, or --scale-z."
        )
    factor = compute_isotropic_factor(z_size, x_step.size, x_factor)
    if factor > MAX_SCALE:
        raise InputError(
            f"--isotropic would scale Z by {factor:.4g}, above the limit of {MAX_SCALE}. Pass "
            "--scale-z."
        )
    return factor
