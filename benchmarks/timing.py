"""What the timing scripts share."""

import time
from collections.abc import Callable
from itertools import product
from statistics import median

import numpy as np
from skimage import data

_SETTLE = 0.05  # seconds, for the last contender's threads to stop spinning
_LEAST_TURN = 0.1  # seconds


def create_photograph(size: str, kind: str) -> np.ndarray:
    width, height = map(int, size.split("x"))
    tiled = np.pad(data.astronaut()[64:], [(0, height), (0, width), (0, 0)], "symmetric")
    image = tiled[:height, :width]
    return np.ascontiguousarray(image if kind == "colour" else image[..., 1])


def time_in_turns(
    runs: dict[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each contender's median seconds for one call. Quick ones repeat within a turn."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _, (name, run) in product(range(rounds), runs.items()):
        time.sleep(_SETTLE)
        calls, started = 0, clock()
        while (spent := clock() - started) < _LEAST_TURN:
            run()
            calls += 1
        seconds[name].append(spent / calls)
    return {name: median(times) for name, times in seconds.items()}
