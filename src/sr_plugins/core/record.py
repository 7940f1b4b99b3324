"""The provenance of a result, which is stored with it in a file or a layer."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sr_plugins._version import __version__

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

_DEFAULTS = {
    "channel_axis": "auto",
    "rgb": "auto",
    "ensemble": False,
    "strength": 1,
    "uncertainty": False,
}
_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("model", "version"), str),
    **dict.fromkeys(("digest", "source", "plugin"), str | None),
    **dict.fromkeys(("settings", "parameters"), dict),
}
_RESULT_ONLY_KEYWORDS = {"ensemble", "strength", "dtype"}  # not taken by `estimate_uncertainty`


@dataclass(frozen=True)
class Record:
    """The model and settings of a result. It holds no path, so sharing it discloses none."""

    model: str  # the argument of `get`: a name, or a model file's name
    digest: str | None  # SHA-256 of the architecture, its settings and the weights
    version: str  # of sr-plugins
    settings: dict[str, Any]  # the call's keywords; `uncertainty=True` marks an uncertainty map
    source: str | None = None  # a fingerprint of the input file
    plugin: str | None = None  # the distribution that provided the model, and its version
    parameters: dict[str, Any] = field(default_factory=dict)  # the keywords of `get`

    @classmethod
    def of(
        cls, upscaler: Upscaler, settings: Mapping[str, Any], model: str | None = None
    ) -> Record:
        """Create the record of `upscaler(image, **settings)`.

        Examples
        --------
        >>> import sr_plugins
        >>> print(Record.of(sr_plugins.get("bicubic"), {"scale": 3, "ensemble": False}).call)
        sr_plugins.get('bicubic')(image, scale=3)
        """
        record = cls(model or upscaler.name, upscaler.digest, __version__, {})
        record = replace(record, plugin=upscaler.plugin, parameters=upscaler.parameters)
        scale = upscaler.parse_scale(settings.get("scale"))
        return record.with_settings({**settings, "scale": scale})

    @classmethod
    def from_dict(cls, fields: Any) -> Record | None:
        """Parse the output of `as_dict`. Return None for anything else."""
        if not isinstance(fields, Mapping):
            return None
        values = {name: fields.get(name) for name in _FIELD_TYPES}
        values["parameters"] = values["parameters"] or {}
        is_valid = all(isinstance(values[name], kind) for name, kind in _FIELD_TYPES.items())
        return cls(**values) if is_valid else None  # type: ignore[arg-type]

    @classmethod
    def from_json(cls, text: str | bytes) -> Record | None:
        """Parse the output of `to_json`. Return None for anything else."""
        try:
            return cls.from_dict(json.loads(text))
        except ValueError, RecursionError:
            return None

    def with_settings(self, settings: Mapping[str, Any]) -> Record:
        """Return a copy with more keywords. Those at their default values are omitted."""
        merged = {**self.settings, **settings}
        ignored = {"progress", *(_RESULT_ONLY_KEYWORDS if merged.get("uncertainty") else ())}
        values = {
            key: _convert_to_json(key, value)
            for key, value in sorted(merged.items(), key=lambda item: item[0] != "scale")
            if key not in ignored
        }
        return replace(self, settings={k: v for k, v in values.items() if v != _DEFAULTS.get(k)})

    @property
    def call(self) -> str:
        """The Python expression that reproduces the result from `image`."""
        settings = dict(self.settings)
        method = ".estimate_uncertainty" if settings.pop("uncertainty", False) else ""
        model = f"sr_plugins.get({self.model!r}{_format_keywords(self.parameters)})"
        return f"{model}{method}(image{_format_keywords(settings)})"

    def format_methods(self) -> str:
        """Return a sentence for the methods section of a paper."""
        settings = self.settings
        factors = " × ".join(map(_format_number, np.ravel(np.array(settings.get("scale"), object))))
        action = "denoised" if factors == "1" else f"enlarged by a factor of {factors}"
        details = [
            self.plugin and f"from {self.plugin}",
            self.digest and f"SHA-256 {self.digest[:12]}",
            *(f"{name}={value!r}" for name, value in self.parameters.items()),
        ]
        model = f"the model {self.model}"
        model += f" ({', '.join(filter(None, details))})" * any(details)
        clauses = {
            "strength": f", at strength {_format_number(settings.get('strength'))} (0 is bicubic)",
            "context_axis": ", with adjacent planes as context",
            "ensemble": ", averaged over eight flips and rotations",
            "in_range": f", with the input range fixed to {settings.get('in_range')}",
        }
        options = "".join(clause for key, clause in clauses.items() if key in settings)
        tool = f"with sr-plugins {self.version}, using {model}{options}."
        if settings.get("uncertainty"):
            return f"The per-pixel rms error of images that were {action} was estimated {tool}"
        return f"Images were {action} {tool}"

    def as_dict(self) -> dict[str, Any]:
        fields = {**asdict(self), "call": self.call}
        return {k: v for k, v in fields.items() if v or k not in ("plugin", "parameters")}

    def to_json(self) -> str:
        """Serialize to one line of ASCII, which any header can hold."""
        return json.dumps(self.as_dict())


def _format_keywords(keywords: Mapping[str, Any]) -> str:
    return "".join(f", {key}={value!r}" for key, value in keywords.items())


def _format_number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _convert_to_json(key: str, value: Any) -> Any:
    """Return `value` as a round trip through JSON would."""
    is_dtype = key == "dtype" and value is not None
    return np.dtype(value).name if is_dtype else np.asarray(value).tolist()
