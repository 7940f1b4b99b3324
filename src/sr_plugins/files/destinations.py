"""Assigning an output path to each input. No result replaces an input or another result."""

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sr_plugins.errors import InputError
from sr_plugins.io import formats, search


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    error: InputError | None = None  # if planning has already shown that the job fails
    is_discovered: bool = False  # whether the source was found in a directory, rather than named
    uncertainty_target: Path | None = None

    @property
    def targets(self) -> list[Path]:
        return [self.target, *filter(None, [self.uncertainty_target])]


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # files in the directories that are no images
    excluded: dict[Path, str] = field(default_factory=dict)  # other entries, with the reason

    def add_skipped(self, path: Path, reason: str) -> None:
        if reason == search.NOT_AN_IMAGE:
            self.ignored.append(path)
        else:
            self.excluded[path] = reason


def plan_jobs(
    inputs: Sequence[Path],
    output: Path,
    suffix: str | None = None,
    *,
    uncertainty: bool = False,
    exclude: Sequence[str] = (),
) -> Plan:
    """Return a job for each image in `inputs`.

    `output` is one result if it has an image suffix, and otherwise a directory. There, results keep
    their names, with `suffix` if given, and their paths relative to the inputs' common parent.
    Files and directories that match a glob pattern in `exclude` get no job.
    """
    if not output.absolute().parent.is_dir():
        raise InputError(f"The parent directory of output={str(output)!r} does not exist.")
    is_file = formats.split_suffix(output.name)[1] and not search.is_plain_directory(output)
    plan = (
        _plan_file(inputs, output, suffix)
        if is_file
        else _plan_directory(inputs, output, suffix, list(filter(None, exclude)))
    )
    if uncertainty:
        plan.jobs = _add_uncertainty_targets(plan.jobs)
    sources = {_resolve(job.source) for job in plan.jobs}
    source_parents = {parent for source in sources for parent in source.parents}
    assigned: set[str] = set()
    for index, job in enumerate(plan.jobs):
        for target in () if job.error else job.targets:
            resolved = _resolve(target)
            is_link = job.source.exists() and resolved.exists() and resolved.samefile(job.source)
            if is_link or resolved in source_parents or sources & {resolved, *resolved.parents}:
                plan.jobs[index] = _add_error(job, f"{target} would replace or change an input")
            elif _normalize(target) in assigned:
                plan.jobs[index] = _add_error(job, f"Another input's result is {target}")
            assigned.add(_normalize(target))
    return plan


def _plan_file(inputs: Sequence[Path], output: Path, suffix: str | None) -> Plan:
    if len(inputs) > 1 or search.is_plain_directory(inputs[0]):
        raise InputError(
            f"{output} names one image, but the input is several or a directory. Give a directory "
            "as the output, and choose the results' format with --format."
        )
    if suffix and not _is_same_container(Path(f"result{suffix}"), output):
        raise InputError(f"{output} is not a {suffix} name. Omit --format: the name decides.")
    return Plan([Job(inputs[0], output)])


def _is_same_container(first: Path, second: Path) -> bool:
    found = {formats.get_format_by_name(first), formats.get_format_by_name(second)}
    return len(found) == 1 or found == {formats.TIFF, formats.OME_TIFF}


def _plan_directory(
    inputs: Sequence[Path], output: Path, suffix: str | None, exclude: Sequence[str]
) -> Plan:
    if output.is_file() or formats.is_zarr(output):
        raise InputError(f"{output} is not a plain directory. Choose another output.")
    is_one_file = len(inputs) == 1 and inputs[0].is_file()
    if is_one_file and output.suffix[1:].isalpha() and not output.is_dir():
        raise InputError(
            f"{output.suffix} is not a writable format. Use one of "
            f"{', '.join(formats.PRIMARY_WRITE_SUFFIXES)}, or create that directory first."
        )
    plan = Plan()
    sources: dict[Path, Path] = {}  # as given, by absolute path
    for path in inputs:
        if _resolve(path) == _resolve(output):
            raise InputError(f"{output} is both input and output. Choose another output directory.")
        images = list(search.iterate_image_paths(path, output, exclude, plan.add_skipped))
        sources |= {_make_absolute(image): image for image in images}
        if not images and path not in plan.excluded:
            plan.jobs.append(Job(path, output, search.create_no_images_error(path)))
    roots, named = _find_common_parents(inputs), set(map(_make_absolute, inputs))
    targets = {
        path: (output / _make_relative(path, roots.get(path.anchor))).with_name(
            _get_result_name(path, suffix)
        )
        for path in sources
    }
    counts = Counter(map(_normalize, targets.values()))
    for path, target in targets.items():
        if counts[_normalize(target)] > 1 and target.name != path.name:  # a.jpg and a.png, as TIFF
            target = target.with_name(path.name + formats.split_suffix(target.name)[1])
        plan.jobs.append(Job(sources[path], target, is_discovered=path not in named))
    return plan


def _get_result_name(source: Path, suffix: str | None) -> str:
    stem, own_suffix = formats.split_suffix(source.name)
    file_format = formats.get_format_by_name(source)
    if suffix or (file_format and file_format.writer):
        return stem + (suffix or own_suffix)
    with suppress(InputError, OSError):  # reading reports the cause
        file_format = file_format or formats.detect_format(source)
    if file_format and file_format.writer:
        return stem + file_format.suffixes.split()[0]
    return stem + (file_format.result_suffix if file_format else ".tif")


def _add_uncertainty_targets(jobs: Sequence[Job]) -> list[Job]:
    """Where a.png and a.tif would share a map's name, the first keeps its suffix in it."""
    paths = [get_uncertainty_path(job.target) for job in jobs]
    counts = Counter(map(_normalize, paths))
    for index, (job, path) in enumerate(zip(jobs, paths, strict=True)):
        if counts[_normalize(path)] > 1 and path.suffix != job.target.suffix:
            paths[index] = path.with_name(f"{job.target.name}.uncertainty.tif")
    return [replace(job, uncertainty_target=path) for job, path in zip(jobs, paths, strict=True)]


def get_uncertainty_path(target: Path) -> Path:
    """Return a.uncertainty.tif for a.png; formats that hold float32 keep their suffix."""
    stem, suffix = formats.split_suffix(target.name)
    file_format = formats.get_format_by_name(target)
    holds_floats = file_format and file_format.writer and file_format.writer.streams
    return target.parent / (
        f"{stem}.uncertainty{suffix}" if holds_floats else f"{stem}.uncertainty.tif"
    )


def _resolve(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (symlinks keep the names that were given)


def _find_common_parents(inputs: Sequence[Path]) -> dict[str, Path]:
    """Return, for each drive, the deepest directory that contains all of its inputs."""
    roots: dict[str, Path] = {}
    for path in filter(Path.exists, map(_make_absolute, inputs)):
        directory = path if search.is_plain_directory(path) else path.parent
        roots[path.anchor] = Path(
            os.path.commonpath([directory, roots.get(path.anchor, directory)])
        )
    return roots


def _make_relative(path: Path, root: Path | None) -> Path:
    return path.relative_to(root) if root and root in path.parents else Path(path.name)


def _normalize(path: Path) -> str:
    """Many file systems ignore case and Unicode normalization."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _add_error(job: Job, cause: str) -> Job:
    return replace(job, error=InputError(f"{job.source}: {cause}. Choose another output."))
