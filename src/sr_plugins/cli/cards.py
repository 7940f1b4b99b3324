"""The rows that `info` shows for a model and for a result's record."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sr_plugins import registry
from sr_plugins.core.record import Record
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import SRError
from sr_plugins.registry.plugins import BUILTIN_PROVIDER
from sr_plugins.samples.pixel_size import describe_training_size
from sr_plugins.scoring.holdout import held_out_report

_TITLE = "sr-plugins: fast image super-resolution on a CPU, for Python and napari"  # CITATION.cff's
_FOREST_CITATION = (
    "Grabner et al., Loss-Specific Training of Random Forests for Super-Resolution, 2017"
)


def describe_model(name_or_path: str) -> Iterator[tuple[str, object]]:
    upscaler = registry.get(name_or_path)
    file = upscaler.model.file
    if info := registry.find_info(name_or_path):
        yield "Summary", info.summary
        yield "From", upscaler.plugin or info.provider
        for one in info.parameters:
            yield "Parameter", f"{one.name}={one.default!r}: {one.describe_values()}. {one.summary}"
    elif file:
        yield "Summary", file.header.summary
    yield "Scales", ", ".join(map(str, upscaler.scales))
    yield "Uncertainty", "yes" if upscaler.has_uncertainty else "no"
    if file is None:
        return
    yield "Architecture", file.header.architecture
    if describe_back_end := getattr(upscaler.model, "describe", None):
        yield from ((name.capitalize(), text) for name, text in describe_back_end().items())
    yield "Weights", f"{sum(array.size for array in file.arrays.values()):,} values"
    yield "SHA-256", upscaler.digest
    yield "Pixel size", describe_training_size(upscaler)
    for record in file.header.training:
        yield "Training", _format_training(record)
    if report := held_out_report(upscaler):
        yield "Held out", f"{report.mean.gain:+.2f} dB over bicubic at ×{report.scale}"
    yield "Cite", _get_citation(upscaler)


def describe_record(record: Record) -> Iterator[tuple[str, object]]:
    yield "Model", record.model
    yield "SHA-256", record.digest
    yield "Plugin", record.plugin
    yield "Call", record.call
    yield "Methods", record.format_methods()
    yield "Cite", f"The sr-plugins maintainers, {_TITLE}, version {record.version}"
    for info in registry.list_upscalers():
        if info.name == record.model and record.digest:
            with suppress(SRError):
                upscaler = registry.get(info.name)
                # A built-in keeps its architecture; another name may have been reused.
                if info.provider == BUILTIN_PROVIDER or upscaler.digest == record.digest:
                    yield "Cite", _get_citation(upscaler)


def _format_training(record: dict[str, Any]) -> str:
    data = record.get("data")
    parts = {
        "on {}": ", ".join(map(str, data)) if isinstance(data, list) else data,
        "at ×{}": record.get("scale"),
        "for {} steps": record.get("steps"),
    }
    return "; ".join(template.format(value) for template, value in parts.items() if value)


def _get_citation(upscaler: Upscaler) -> str:
    if upscaler.model.file and upscaler.model.file.header.architecture == "forest":
        return _FOREST_CITATION
    architecture = getattr(upscaler.model, "architecture", None)
    return ", ".join(getattr(architecture, "citation", None) or ())
