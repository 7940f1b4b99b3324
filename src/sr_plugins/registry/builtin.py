"""The built-in upscalers, registered through the same hook as any plugin's."""

from functools import partial
from pkgutil import resolve_name

from sr_plugins.core.model import Model
from sr_plugins.models import loading
from sr_plugins.models.weights import get_weights_path
from sr_plugins.registry.hooks import UpscalerInfo, hookimpl

_SCALES = {"restore": (1, 2, 3, 4)}
_TRAINED = {
    "restore": "For real images, noisy or clean. It denoises, and enlarges if asked. Fast.",
    "mcan-robust": "For photographs with mild noise, blur or JPEG: MCAN-S, retrained. Fast.",
    "mcan": "For clean photographs: the largest network. Slowest.",
    "mcan-fast": "MCAN with the paper's cheaper gate, for clean photographs. Slowest.",
    "mcan-m": "For clean photographs: the middle-sized network. Slower.",
    "mcan-s": "For clean photographs: the small network. Fast.",
    "mcan-t": "For clean photographs: the tiny network. Very fast.",
    "forest-cascade": "For clean photographs: three refined forests in stages. Slower.",
    "forest-agr": "For clean photographs: the paper's best forest, ADRF refined additively. Fast.",
    "forest-gr": "For clean photographs: ADRF refined globally, as in the paper. Fast.",
    "forest-adrf": "For clean photographs: the paper's alternating forest, unrefined. Fast.",
    "forest-rf": "For clean photographs: the paper's plain random forest. Fast.",
}
_INTERPOLATIONS = {
    "bicubic": (
        "models.bicubic:Bicubic",
        "Plain interpolation, as MATLAB does it: the baseline. Instant.",
    ),
    "nearest": ("core.nearest:Nearest", "For masks and labels: it creates no new value. Instant."),
}


def _load_class(reference: str) -> Model:
    model: Model = resolve_name(f"sr_plugins.{reference}")()
    return model


@hookimpl
def sr_upscalers() -> list[UpscalerInfo]:
    trained = [
        UpscalerInfo(
            name,
            summary,
            _SCALES.get(name, (2, 3, 4)),
            partial(loading.load_model, get_weights_path(name)),
        )
        for name, summary in _TRAINED.items()
    ]
    interpolations = [
        UpscalerInfo(name, summary, tuple(range(2, 17)), partial(_load_class, reference))
        for name, (reference, summary) in _INTERPOLATIONS.items()
    ]
    return trained + interpolations
