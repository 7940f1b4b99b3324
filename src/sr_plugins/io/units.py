"""Units of length and time. `Step.unit` is OME-Zarr's name; OME-XML uses the symbol."""

from collections.abc import Mapping
from math import inf
from typing import Any

from sr_plugins.core.axes import Step

_PREFIXES = {
    "yocto": ("y", -24), "zepto": ("z", -21), "atto": ("a", -18), "femto": ("f", -15),
    "pico": ("p", -12), "nano": ("n", -9), "micro": ("µ", -6), "milli": ("m", -3),
    "centi": ("c", -2), "deci": ("d", -1), "": ("", 0), "deca": ("da", 1), "hecto": ("h", 2),
    "kilo": ("k", 3), "mega": ("M", 6), "giga": ("G", 9), "tera": ("T", 12), "peta": ("P", 15),
    "exa": ("E", 18), "zetta": ("Z", 21), "yotta": ("Y", 24),
}  # fmt: skip
# For each name: the symbol, and the size in meters or seconds.
_LENGTHS = {f"{name}meter": (f"{p}m", 10.0**e) for name, (p, e) in _PREFIXES.items()} | {
    "angstrom": ("Å", 1e-10),
    "inch": ("in", 0.0254),
    "foot": ("ft", 0.3048),
    "yard": ("yd", 0.9144),
    "mile": ("mi", 1609.344),
    "parsec": ("pc", 3.0856775814913673e16),
}
_TIMES = {f"{name}second": (f"{p}s", 10.0**e) for name, (p, e) in _PREFIXES.items()} | {
    "minute": ("min", 60.0),
    "hour": ("h", 3600.0),
    "day": ("d", 86400.0),
}
_OME_ONLY_LENGTHS = "pixel", "reference frame", "thou", "li", "ua", "ly", "pt"
_NAMES = {symbol: name for name, (symbol, _) in (_LENGTHS | _TIMES).items()} | {
    **dict.fromkeys(("\u03bcm", "um", "micron", "microns", "micrometre"), "micrometer"),
    **dict.fromkeys(("\u03bcs", "us", "usec"), "microsecond"),
    "\u212b": "angstrom",
    "inches": "inch",
    "pixels": "pixel",
    "msec": "millisecond",
    "sec": "second",
    "hr": "hour",
}
_SCREEN_DPI = 72, 96


def parse_unit(text: str) -> str:
    """Return the name for a symbol or another spelling; an unknown unit stays as it is."""
    singular = text.lower().removesuffix("s")
    return singular if singular in _LENGTHS or singular in _TIMES else _NAMES.get(text, text)


def get_symbol(unit: str, letter: str) -> str | None:
    """Return OME-XML's symbol, if `unit` is one of the quantity that axis `letter` measures."""
    table = _TIMES if letter in "TH" else _LENGTHS
    if table is _LENGTHS and unit in _OME_ONLY_LENGTHS:
        return unit
    return table[unit][0] if unit in table else None


def is_physical(unit: str) -> bool:
    return unit in _LENGTHS or unit in _TIMES


def convert_value(value: float, unit: str, target_unit: str) -> float | None:
    """Convert between units; return None unless both measure the same quantity."""
    if unit == target_unit:
        return value
    for table in (_LENGTHS, _TIMES):
        if unit in table and target_unit in table:
            return value * table[unit][1] / table[target_unit][1]
    return None


def create_steps(**sizes: tuple[Any, str]) -> dict[str, Step]:
    """Return steps from a (size, unit) for each letter. A size of 0 or None is unknown."""
    return {
        letter: Step(float(size), parse_unit(unit))
        for letter, (size, unit) in sizes.items()
        if size is not None and 0 < float(size) < inf
    }


def create_steps_from_meters(**sizes: Any) -> dict[str, Step]:
    """Return steps in micrometers from a size in meters for each letter."""
    return create_steps(**{a: (size and float(size) * 1e6, "µm") for a, size in sizes.items()})


def create_steps_from_density(x_density: float, y_density: float, unit: str) -> dict[str, Step]:
    """Return steps from pixels per `unit`."""
    if not (x_density > 0 and y_density > 0):
        return {}
    return create_steps(X=(1 / float(x_density), unit), Y=(1 / float(y_density), unit))


def get_density(steps: Mapping[str, Step], unit: str, limit: float) -> tuple[float, float] | None:
    """Return pixels per `unit` along X and Y, if both are between 1 / `limit` and `limit`."""
    if not {*"XY"} <= steps.keys():
        return None
    x_size, y_size = (convert_value(steps[a].size, steps[a].unit, unit) for a in "XY")
    if not x_size or not y_size or not all(1 / limit <= n <= limit for n in (x_size, y_size)):
        return None
    return 1 / x_size, 1 / y_size


def is_screen_resolution(steps: Mapping[str, Step]) -> bool:
    """Return whether the steps are the 72 or 96 dpi that programs write by default."""
    density = get_density(steps, "inch", inf)
    return density is not None and any(abs(density[0] - dpi) < 0.1 for dpi in _SCREEN_DPI)
