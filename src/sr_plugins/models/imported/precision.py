"""Decides whether the engine's float16 maps and int16 products are precise enough for a network."""

from dataclasses import replace
from math import inf

from sr_plugins.engine.cpu.engine import CpuEngine
from sr_plugins.engine.graph import UnsupportedGraphError
from sr_plugins.engine.serialization import deserialize_graph
from sr_plugins.engine.weights import Arrays
from sr_plugins.models.imported.adaptors import accept_any_size
from sr_plugins.models.imported.probes import Probe, get_limits, is_within
from sr_plugins.models.imported.profile import Profile

# In dB, with a margin over the 48 that any photograph must get. A network that diverges on the
# test pattern, as a trained SPAN does in float32 too, varies more between photographs.
_MIN_PSNR, _MIN_DIVERGENT_PSNR, _MIN_STRESS_PSNR = 53, 58, 44


def choose_backend(profile: Profile, arrays: Arrays, photograph: Probe, stress: Probe) -> Profile:
    """Return the profile of a translated network, with its back end and the reason."""
    try:
        engine = CpuEngine(deserialize_graph(profile.graph or [], arrays), {})
    except UnsupportedGraphError as error:
        return replace(profile, backend="ONNX Runtime", reason=str(error))
    run, clip = accept_any_size(engine.run, profile.geometry), profile.limits or (-inf, inf)
    result, stress_result = (run(probe.image, None)[0] for probe in (photograph, stress))
    psnr = photograph.measure_psnr(result.clip(*clip))
    stress_psnr = stress.measure_psnr(stress_result.clip(*clip))
    ends = *photograph.limits, *get_limits(result)
    plausible_range = 2 * min(ends) - max(ends), 2 * max(ends) - min(ends)

    scores = f"{psnr:.0f} dB on a photograph and {stress_psnr:.0f} dB on a test pattern"
    reason = f"the engine has every operation, and matches float32 to {scores}"
    if stress_psnr < _MIN_STRESS_PSNR and not is_within(stress_result, plausible_range):
        is_precise = psnr >= _MIN_DIVERGENT_PSNR
        reason += ". The network diverges on that pattern, and such tiles run in float32"
    else:
        is_precise = psnr >= _MIN_PSNR and stress_psnr >= _MIN_STRESS_PSNR
    if not is_precise:
        reason = f"it needs float32: the engine gives {scores}"
        return replace(profile, backend="ONNX Runtime", reason=reason)
    return replace(profile, backend="sr-plugins", reason=reason, plausible_range=plausible_range)
