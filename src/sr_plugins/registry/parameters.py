"""The parameters that a plugin declares, which `get`, the command and the widgets accept."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

from sr_plugins.errors import InputError

type Value = bool | int | float | str

_ACCEPTED_TYPES: dict[type, type] = {bool: bool, int: Integral, float: Real, str: str}
_RESERVED_NAMES = "name_or_path", "device"  # of `get`
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Parameter:
    """A keyword of an upscaler's `load`.

    Parameters
    ----------
    name : str
    default : bool, int, float or str
        Its type is the parameter's.
    summary : str
    minimum, maximum : float, optional
        Inclusive limits of a number.
    choices : tuple, optional
        The only valid values.
    """

    name: str
    default: Value
    summary: str = ""
    minimum: float = -inf
    maximum: float = inf
    choices: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or self.name in _RESERVED_NAMES:
            raise InputError(f"A parameter's name must be a free identifier, not {self.name!r}.")
        if type(self.default) not in _ACCEPTED_TYPES:
            raise InputError(f"default={self.default!r} is not a bool, int, float or str.")
        self.validate_value(self.default)

    def validate_value(self, value: Any) -> Value:
        """Return `value` in the parameter's type, or raise InputError."""
        value_type: Any = type(self.default)
        is_valid = isinstance(value, _ACCEPTED_TYPES[value_type])
        if is_valid and value_type in (int, float):
            is_valid = isfinite(value) and self.minimum <= value <= self.maximum
        if not is_valid or (self.choices and value not in self.choices):
            raise InputError(f"{self.name} must be {self.describe_values()}, not {value!r}.")
        return value_type(value)  # type: ignore[no-any-return]

    def parse_value(self, text: str) -> Value:
        """Convert a command-line argument."""
        value_type: Any = type(self.default)
        try:
            value = _BOOLEANS[text.lower()] if value_type is bool else value_type(text)
        except KeyError, ValueError:
            value = text
        return self.validate_value(value)

    def describe_values(self) -> str:
        if self.choices:
            return f"one of {', '.join(map(repr, self.choices))}"
        names = {bool: "true or false", int: "an integer", float: "a number", str: "text"}
        limits = {"from": self.minimum, "up to": self.maximum}
        words = [f"{word} {limit:g}" for word, limit in limits.items() if isfinite(limit)]
        return " ".join([names[type(self.default)], *words])


def find_parameter(parameters: Sequence[Parameter], name: str, model_name: str) -> Parameter:
    for parameter in parameters:
        if parameter.name == name:
            return parameter
    names = ", ".join(parameter.name for parameter in parameters)
    raise InputError(f"{model_name!r} has no parameter {name!r}. It has {names or 'none'}.")


def resolve_values(
    parameters: Sequence[Parameter], values: Mapping[str, Any], model_name: str
) -> dict[str, Value]:
    """Return every parameter's value: the validated one in `values`, or its default."""
    return {parameter.name: parameter.default for parameter in parameters} | {
        name: find_parameter(parameters, name, model_name).validate_value(value)
        for name, value in values.items()
    }


def infer_parameters(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    """Return the keywords of a plain `f(image, scale, ...)` that have a default of a valid type."""
    return tuple(
        Parameter(name, keyword.default)
        for name, keyword in inspect.signature(function).parameters.items()
        if type(keyword.default) in _ACCEPTED_TYPES and name not in ("scale", *_RESERVED_NAMES)
    )
