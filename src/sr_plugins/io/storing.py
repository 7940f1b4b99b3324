"""Computing a dask array into a zarr array, on local threads or on the current cluster.

Each finished block leaves its checksum in a journal inside the array's directory, so that a run
which continues a killed one computes only the other blocks.
"""

import shutil
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import Any

import dask.array as da
import dask.base
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from sr_plugins.runtime import threads
from sr_plugins.runtime.progress import Progress

type Location = Sequence[tuple[int, int]]  # a block's start and stop on each axis

_JOURNAL_NAME = ".finished-blocks"


def store(data: Any, target: Any, progress: Progress) -> None:
    """Write `data` into `target`. `progress` counts blocks; any exception stops the work."""
    file_shape = target.shards or target.chunks
    data = data.rechunk(tuple(map(_align_blocks, data.chunks, file_shape, strict=True)))
    writer, flag_chunks = _BlockWriter(target), tuple((1,) * count for count in data.numblocks)
    flags = data.map_blocks(_write_block, writer, chunks=flag_chunks, meta=np.empty(0, bool))
    total, pending_keys = flags.npartitions, set()
    locations = product(*(pairwise(accumulate(sizes, initial=0)) for sizes in data.chunks))
    for key, location in zip(flatten(flags.__dask_keys__()), locations, strict=True):
        progress(0, total)
        if not writer.is_finished(location):
            pending_keys.add(key)
    if not pending_keys:
        return
    if len(pending_keys) < total:
        flags = _select_blocks(flags, sorted(pending_keys))
    scheduler = dask.base.get_scheduler()
    if hasattr(client := getattr(scheduler, "__self__", None), "scheduler_info"):
        _compute_on_cluster(client, flags, progress)
        return

    pending_keys = set(flatten(flags.__dask_keys__()))

    def report_task(key: Any, *_: Any) -> None:
        pending_keys.discard(key)
        progress(total - len(pending_keys), total)

    # Our own pool joins its tasks on exit, so none writes into a removed temporary directory.
    with ThreadPoolExecutor(threads.get_thread_count()) as pool:
        options = {} if scheduler else {"scheduler": "threads", "pool": pool}
        try:
            flags.compute(callbacks=[(None, None, None, report_task, None)], **options)
        finally:
            writer.is_closed = True
    progress(total, total)


def _select_blocks(flags: Any, keys: Sequence[Any]) -> Any:
    """Return an array that depends only on `keys` of `flags`, so that dask culls the others."""
    name = f"pending-{flags.name}"
    tasks = {(name, n): Task((name, n), np.ravel, TaskRef(key)) for n, key in enumerate(keys)}
    graph = HighLevelGraph.from_collections(name, tasks, [flags])
    return da.Array(graph, name, ((1,) * len(keys),), meta=np.empty(0, bool))


def remove_journals(path: Path) -> None:
    """Remove the journals below `path`, and the temporary files of a killed zarr writer."""
    for directory, subdirectories, files in path.walk():
        if _JOURNAL_NAME in subdirectories:
            subdirectories.remove(_JOURNAL_NAME)
            shutil.rmtree(directory / _JOURNAL_NAME)
        for name in files:
            if name.endswith(".partial"):
                (directory / name).unlink()


def _compute_on_cluster(client: Any, flags: Any, progress: Progress) -> None:
    from distributed import as_completed, futures_of

    pending = set(futures_of(client.persist(flags)))
    total = len(pending)
    try:
        for future in as_completed(pending):
            future.result()
            # A released block is not written again when its worker dies.
            pending.remove(future)
            future.release()
            progress(total - len(pending), total)
    finally:
        client.cancel(list(pending))


def _align_blocks(block_sizes: tuple[int, ...], chunk_size: int) -> tuple[int, ...]:
    """Move block edges to chunk edges, so that no two tasks write the same file."""
    inner_edges = (edge // chunk_size * chunk_size for edge in accumulate(block_sizes[:-1]))
    edges = sorted({0, sum(block_sizes), *inner_edges})
    return tuple(stop - start for start, stop in pairwise(edges))


class _BlockWriter:
    """Wraps a zarr array, so that dask does not split it into blocks."""

    def __init__(self, array: Any) -> None:
        self.array, self.journal = array, array.store.root / array.path / _JOURNAL_NAME
        self.journal.mkdir(exist_ok=True)
        self.is_closed = False  # set when the work stops, so that a running task writes no more

    def is_finished(self, location: Location) -> bool:
        """Compare the stored pixels too: after a power failure, a chunk may be incomplete."""
        if not (entry := self._get_entry(location)).exists():
            return False
        try:
            block = self.array[*(slice(*span) for span in location)]
        except Exception:  # codecs share no exception type
            return False
        return entry.read_bytes() == self._compute_checksum(block)

    def write_block(self, block: NDArray[Any], location: Location) -> None:
        if not self.is_closed and not self.journal.is_dir():
            raise FileNotFoundError(
                f"A worker cannot access {self.array.store.root}. Write to a directory that all "
                "workers share."
            )
        # One file per call: given several, zarr keeps writing the others after one has raised.
        file_shape = self.array.shards or self.array.chunks
        parts = [
            [slice(start, start + size) for start in range(0, length, size)]
            for length, size in zip(block.shape, file_shape, strict=True)
        ]
        for region in product(*parts):
            if self.is_closed:
                return
            spans = zip(location, region, strict=True)
            self.array[*(slice(n + r.start, n + r.stop) for (n, _), r in spans)] = block[region]
        self._get_entry(location).write_bytes(self._compute_checksum(block))

    def _get_entry(self, location: Location) -> Path:
        return Path(self.journal, "_".join(f"{start}-{stop}" for start, stop in location))

    def _compute_checksum(self, block: NDArray[Any]) -> bytes:
        return zlib.crc32(np.ascontiguousarray(block, self.array.dtype).data).to_bytes(4)


def _write_block(
    block: NDArray[Any], writer: _BlockWriter, block_info: Any = None
) -> NDArray[np.bool_]:
    writer.write_block(block, block_info[0]["array-location"])
    return np.ones((1,) * block.ndim, bool)
