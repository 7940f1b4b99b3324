"""Models that wrap a model: validation, any channels, any scale, strength and the ensemble."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import combinations_with_replacement, product
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import resample, tiling
from sr_plugins.core.model import GlobalStatistics, Model, Plane
from sr_plugins.errors import ModelError, SRError
from sr_plugins.runtime import threads
from sr_plugins.runtime.compilation import kernel

MAX_SCALE = 16
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601

_model_lock = threading.RLock()  # shared by all models that are not thread-safe


class Adaptor(Model):
    """A model that delegates to `model`, and inherits its attributes."""

    def __init__(self, model: Model) -> None:
        self.model, self.scales, self.channels = model, model.scales, model.channels
        self.reach, self.alignment, self.tile_size = model.reach, model.alignment, model.tile_size
        self.normalization, self.context_offsets = model.normalization, model.context_offsets
        self.thread_safe, self.linear = model.thread_safe, model.linear
        self.depth_scale = model.depth_scale

    def upscale(self, plane: Plane, scale: int) -> Plane:
        return self.render(plane, scale, {})

    @abstractmethod
    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane: ...

    def predict_depth_detail(self, tiles: Sequence[Plane]) -> Iterator[Plane]:
        return self.model.predict_depth_detail(tiles)

    def drop_context(self, tile: Plane) -> Plane:
        """Return the channels of `tile` that have a result. Adjacent planes follow them."""
        return tile[:1] if self.context_offsets and self.normalization == "none" else tile


class Validated(Adaptor):
    """Validate a model's output, and name the model in its errors."""

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model)
        self.name = name

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        shape = self._get_result_shape(tile, scale)
        # The copy protects the caller from a model that works in place.
        return self._call(lambda: self.model.render(tile.copy(), scale, global_statistics), shape)

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        shape = self._get_result_shape(tiles[0], scale)
        return self._call_batch(lambda copies: self.model.render_batch(copies, scale), tiles, shape)

    def predict_depth_detail(self, tiles: Sequence[Plane]) -> Iterator[Plane]:
        shape = self.depth_scale, *tiles[0].shape[1:]
        return self._call_batch(self.model.predict_depth_detail, tiles, shape)

    def estimate_uncertainty(self, plane: Plane, scale: int) -> Plane:
        shape = self.drop_context(plane).shape
        return self._call(lambda: self.model.estimate_uncertainty(plane.copy(), scale), shape)

    def _get_result_shape(self, tile: Plane, scale: int) -> tuple[int, int, int]:
        return len(self.drop_context(tile)), tile.shape[1] * scale, tile.shape[2] * scale

    def _call_batch(
        self,
        method: Callable[[Sequence[Plane]], Iterator[Plane]],
        tiles: Sequence[Plane],
        expected_shape: tuple[int, ...],
    ) -> Iterator[Plane]:
        def generate_results() -> Iterator[Plane]:
            yield from method([tile.copy() for tile in tiles])

        get_next = partial(next, generate_results())
        return (self._call(get_next, expected_shape) for _ in tiles)

    def _call(self, method: Callable[[], Plane], expected_shape: tuple[int, ...]) -> Plane:
        try:
            with nullcontext() if self.thread_safe else _model_lock:
                result: Plane = np.require(method(), np.float32, ["C", "A", "W"])
        except SRError, MemoryError:
            raise
        except Exception as error:
            raise self._make_error(f"failed with {type(error).__name__}: {error}") from error
        if result.shape != expected_shape:
            raise self._make_error(f"returned shape {result.shape}, not {expected_shape}")
        flat, size = result.ravel(), result.size
        if not all(threads.map_row_ranges(lambda a, b: _is_finite(flat[a:b]), size, size)):
            raise self._make_error("returned NaN or infinity")
        return result

    def _make_error(self, problem: str) -> ModelError:
        return ModelError(
            f"The model {self.name!r} {problem}. Use another model, and report this to its authors."
        )


class AnyChannels(Adaptor):
    """Run gray through a color model, or a color plane's luma through a gray model."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.channels = 1, 3

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        if len(self.drop_context(tile)) in self.model.channels:
            return self.model.render(tile, scale, global_statistics)
        if len(tile) == 1:
            color = self.model.render(tile.repeat(3, 0), scale, global_statistics)
            return np.asarray(color.mean(0, keepdims=True))
        luma = np.einsum("c,cyx->yx", LUMA, tile)[None]
        result: Plane = resample.upsample_bicubic(tile - luma, scale)
        result += self.model.render(luma, scale, global_statistics)
        return result

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        if len(self.drop_context(tiles[0])) in self.model.channels:
            return self.model.render_batch(tiles, scale)
        return super().render_batch(tiles, scale)


class Blended(Adaptor):
    """Interpolate between bicubic, at a `strength` of 0, and the model, at 1."""

    def __init__(self, model: Model, strength: float) -> None:
        super().__init__(model)
        self.strength = np.float32(strength)

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        return self._blend(tile, self.model.render(tile, scale, global_statistics), scale)

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        results = zip(tiles, self.model.render_batch(tiles, scale), strict=True)
        return (self._blend(tile, rendered, scale) for tile, rendered in results)

    def _blend(self, tile: Plane, rendered: Plane, scale: int) -> Plane:
        result: Plane = resample.upsample_bicubic(self.drop_context(tile), scale)
        result += self.strength * (rendered - result)
        return result


class Ensemble(Adaptor):
    """Average over the eight dihedral transforms: the "+" of MCAN's table 1."""

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        _, height, width = tile.shape
        # A flip turns the tile's end into its origin, so the end must be aligned too.
        padding = (0, 0), (0, -height % self.alignment), (0, -width % self.alignment)
        tile = np.pad(tile, padding, "symmetric")
        total = np.zeros(np.multiply(self.drop_context(tile).shape, (1, scale, scale)), np.float32)
        for transform in product([1, -1], [1, -1], [1, 2]):
            y_step, x_step, row_axis = transform
            source, target = (a[:, ::y_step, ::x_step].swapaxes(1, row_axis) for a in (tile, total))
            target += self.model.render(source, scale, global_statistics.setdefault(transform, {}))
        total /= 8
        return np.ascontiguousarray(total[:, : height * scale, : width * scale])


class Passes(Adaptor):
    """Compose a scale from the model's own scales, and resample if their product differs."""

    def __init__(self, model: Model, scale: int) -> None:
        super().__init__(model)
        self.scales, self.passes = (scale,), _plan_passes(tuple(model.scales), scale)
        if model.reach is not None:
            radii = (model.reach / prod(self.passes[:n]) for n in range(len(self.passes)))
            self.reach = ceil(sum(radii) + resample.BICUBIC_RADIUS / min(scale, prod(self.passes)))

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        shape = tile.shape[1] * scale, tile.shape[2] * scale
        for index, factor in enumerate(self.passes):
            tile = self._render_tiled(tile, factor, global_statistics.setdefault(index, {}))
        return tile if tile.shape[1:] == shape else resample.resize_bicubic(tile, shape)

    def _render_tiled(self, plane: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        """Run one pass, whose input may have outgrown the model's `tile_size`."""
        channels, height, width = self.drop_context(plane).shape
        if self.model.reach is None or tiling.fits_in_tile((height, width), self.tile_size):
            return self.model.render(plane, scale, global_statistics)
        if not global_statistics and self.normalization != "none":
            self.model.render(tiling.sample_plane(plane), scale, global_statistics)
        result = np.empty((channels, height * scale, width * scale), np.float32)
        for tile in tiling.split_into_tiles(
            (height, width), self.model.reach, self.tile_size, alignment=self.alignment
        ):
            output = self.model.render(plane[:, *tile.padded], scale, global_statistics)
            result[:, *tiling.scale_region(tile.core, scale)] = output[
                :, *tiling.scale_region(tile.inner, scale)
            ]
        return result


class Uncertainty(Adaptor):
    """Render a model's expected error, at the output's resolution, in place of its result."""

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        native_scale = min((s for s in self.scales if s >= scale), default=max(self.scales))
        return resample.upsample_nearest(self.model.estimate_uncertainty(tile, native_scale), scale)


class Interpolation(Model):
    """Bicubic interpolation at any scale."""

    scales = tuple(range(1, MAX_SCALE + 1))
    channels = (1, 3)
    reach = resample.BICUBIC_RADIUS
    thread_safe = linear = True

    def upscale(self, plane: Plane, scale: int) -> Plane:
        return resample.upsample_bicubic(plane, scale)


@kernel
def _is_finite(values: NDArray[np.float32]) -> bool:
    finite = True
    for n in range(len(values)):
        finite &= abs(values[n]) < np.float32(np.inf)
    return finite


@cache
def _plan_passes(native_scales: tuple[int, ...], scale: int) -> tuple[int, ...]:
    """Minimize the overshoot, then the pass count. Small factors go first, on fewer pixels."""
    factors = sorted(set(native_scales) - {1})
    plans = (
        plan
        for count in range(1, MAX_SCALE.bit_length())
        for plan in combinations_with_replacement(factors, count)
        if prod(plan) >= scale
    )
    return min(plans, key=lambda plan: (prod(plan), len(plan)), default=(1,))


def adapt_model(model: Model, name: str, scale: int, ensemble: bool, strength: float) -> Model:
    """Return a model that takes gray and color planes at `scale`."""
    if strength == 0 or (scale == 1 and 1 not in model.scales):
        return Interpolation()
    model = Validated(model, name)
    if ensemble:
        model = Ensemble(model)
    if scale not in model.scales:
        model = Passes(model, scale)
    model = AnyChannels(model)
    return model if strength == 1 else Blended(model, strength)
