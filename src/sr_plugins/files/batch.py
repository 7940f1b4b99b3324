"""Upscaling many files: while one is upscaled, the next is read and the previous is written."""

import errno
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sr_plugins import io
from sr_plugins.errors import SRError
from sr_plugins.files.destinations import Job
from sr_plugins.files.file_upscaler import FileUpscaler, LoadedFile
from sr_plugins.runtime.atomic import remove_abandoned_drafts
from sr_plugins.runtime.progress import Progress, ignore_progress, split_progress

_DISK_FULL = errno.ENOSPC, errno.EDQUOT


@dataclass(frozen=True)
class Outcome:
    """`status` is "skipped" if the result was up to date, and "excluded" if the input is one."""

    job: Job
    status: Literal["written", "planned", "skipped", "excluded", "failed"]
    reason: str = ""  # one line

    @property
    def message(self) -> str:
        """The line to show for a failure; otherwise empty."""
        return f"{self.job.source}: {self.reason}" if self.status == "failed" else ""

    @property
    def outputs(self) -> list[Path]:
        if self.status in ("excluded", "failed"):
            return []
        return [path for path in self.job.targets if self.status == "planned" or path.exists()]


def predict_outcomes(upscaler: FileUpscaler, jobs: Sequence[Job]) -> Iterator[Outcome]:
    """Read and validate each input as `run` does, without upscaling or writing."""
    for job in jobs:
        loaded = _load(upscaler, job)
        if isinstance(loaded, LoadedFile):
            loaded = Outcome(loaded.job, "planned", loaded.remark)
        yield loaded


def run(
    upscaler: FileUpscaler, jobs: Sequence[Job], progress: Progress = ignore_progress
) -> Iterator[Outcome]:
    """Yield an outcome for each job, in order. A bad file fails alone; a full disk ends the run."""
    for directory in {job.target.parent for job in jobs}:
        remove_abandoned_drafts(directory)
    finished_names = defaultdict(list)
    for outcome in _run_stages(upscaler, jobs, progress):
        for path in outcome.outputs:
            finished_names[path.parent].append(path.name)
        yield outcome
    for directory, names in finished_names.items():
        remove_abandoned_drafts(directory, names)


def _run_stages(
    upscaler: FileUpscaler, jobs: Sequence[Job], progress: Progress
) -> Iterator[Outcome]:
    with ThreadPoolExecutor(1, "read") as reader, ThreadPoolExecutor(1, "write") as writer:
        loads = (reader.submit(_load, upscaler, job) for job in jobs)
        next_load = next(loads, None)
        pending_save: Future[Outcome] | None = None
        for index in range(len(jobs)):
            assert next_load is not None
            load, next_load = next_load, next(loads, None)
            job_progress = split_progress(progress, index, len(jobs))
            loaded, results = load.result(), {}
            if isinstance(loaded, LoadedFile):
                try:
                    results = upscaler.upscale(loaded, job_progress)
                except Exception as error:
                    loaded = _describe_failure(loaded.job, error)
            if pending_save:
                yield pending_save.result()  # so that at most one result waits for the disk
                pending_save = None
            if isinstance(loaded, Outcome):
                yield loaded
            elif loaded.lazy:  # it is computed as it is written, so on the thread that gets signals
                yield _save(upscaler, loaded, results, job_progress)
            else:
                pending_save = writer.submit(_save, upscaler, loaded, results, ignore_progress)
            job_progress(1, 1)
        if pending_save:
            yield pending_save.result()


def _load(upscaler: FileUpscaler, job: Job) -> LoadedFile | Outcome:
    try:
        if job.is_discovered and io.read_record(job.source):
            return Outcome(job, "excluded", "It is a result of sr-plugins.")
        if job.error:
            raise job.error
        return upscaler.load(job) or Outcome(job, "skipped", "The result is up to date.")
    except Exception as error:
        return _describe_failure(job, error)


def _save(
    upscaler: FileUpscaler,
    loaded: LoadedFile,
    results: dict[Path, list[io.Picture]],
    progress: Progress,
) -> Outcome:
    try:
        upscaler.save(loaded, results, progress)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise SRError(
                f"The disk is full, so {loaded.job.target} was not written. Free some space and "
                "run this again: finished files are skipped."
            ) from error
        return _describe_failure(loaded.job, error)
    return Outcome(loaded.job, "written", loaded.remark)


def _describe_failure(job: Job, error: Exception) -> Outcome:
    if isinstance(error, MemoryError):
        cause = "There is not enough memory. Write it as .ome.tif or .ome.zarr, which are streamed."
    elif isinstance(error, SRError | OSError):
        cause = str(error).removeprefix(f"{job.source}: ")
    else:  # a large image is decoded as it is upscaled, and decoders share no exception type
        cause = f"Processing failed ({type(error).__name__}: {error}). Check the file."
    return Outcome(job, "failed", cause)
