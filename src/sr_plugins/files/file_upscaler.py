"""Upscaling one file, in three stages that a batch overlaps: load, upscale and save."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sr_plugins import io, registry
from sr_plugins.core.adaptors import MAX_SCALE
from sr_plugins.core.axes import AxisOptions, Step
from sr_plugins.core.record import Record
from sr_plugins.errors import InputError
from sr_plugins.files import labels, pictures
from sr_plugins.files.destinations import Job, get_uncertainty_path
from sr_plugins.files.stack_options import StackOptions
from sr_plugins.io import Picture, formats, limits, sidecars
from sr_plugins.runtime.progress import Progress, split_progress

if TYPE_CHECKING:
    from sr_plugins.core.upscaler import Upscaler

_MAX_HASHED_BYTES = 1 << 24  # of a file; beyond them, its size and modification time identify it
_LABEL_REMARK = (
    "It is a mask or label image, so it gets nearest neighbor, which creates no new value; "
    "--no-detect-labels uses the model."
)

_logger = logging.getLogger("sr_plugins.io")


@dataclass(frozen=True)
class LoadedFile:
    """An input whose results are known to fit their formats."""

    job: Job
    pictures: Sequence[Picture]
    lazy: bool  # whether the results are computed as they are written
    targets: Mapping[Path, bool]  # each file that is still to write, and whether to replace it
    remark: str = ""  # if labels were detected


@dataclass(frozen=True)
class FileUpscaler:
    """An upscaler and its settings, for files.

    Parameters
    ----------
    upscaler : Upscaler
    settings : dict
        Any of `scale`, `strength`, `in_range`, `ensemble` and `dtype`, as the upscaler takes them.
    axes : str, optional
        Letters that replace each file's own.
    overwrite : bool
    always_lazy : bool
        Whether small images go through dask too, as they must to reach a cluster.
    model : str, optional
        The model's name in the record, if not the upscaler's.
    pixel_sizes : dict
        Steps that replace each file's own, by axis letter.
    sizes : dict
        The result's length along "X", "Y" or both, in place of a scale. One alone keeps the aspect.
    write_options : dict
        Any of `quality`, `compression` and `keep_gps`, as `io.write` takes them.
    detect_labels : bool
        Whether a mask or label image is enlarged by nearest neighbor, in place of the model.
    stack : StackOptions
        If it scales Z, the default scale of Y and X is 1.
    """

    upscaler: Upscaler
    settings: Mapping[str, Any] = field(default_factory=dict)
    axes: str | None = None
    overwrite: bool = False
    always_lazy: bool = False
    model: str | None = None
    pixel_sizes: Mapping[str, Step] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    write_options: Mapping[str, Any] = field(default_factory=dict)
    detect_labels: bool = True
    stack: StackOptions = field(default_factory=StackOptions)

    def __post_init__(self) -> None:
        self.upscaler.plan_call(np.uint8, **self._common_settings)  # fail once, not for every file
        if self.stack.context:
            self.upscaler.validate_context()

    def load(self, job: Job) -> LoadedFile | None:
        """Read and validate an input. Return None if its results are up to date."""
        with io.prefix_errors(job.source):
            formats.detect_format(job.source)
            record = replace(self._base_record, source=self._compute_fingerprint(job.source))
            if not (targets := self._find_pending_targets(job, record)):
                return None
            inputs = [self._correct_metadata(picture) for picture in io.read(job.source)]
            remark, omitted = "", {}
            if self.upscaler.name != "nearest":
                inputs = list(map(labels.mark_labels, inputs)) if self.detect_labels else inputs
                if all(picture.is_label for picture in inputs):
                    record, remark = self._create_label_record(record), _LABEL_REMARK
                    omitted = {"context_axis": None}
                    if job.target not in targets:  # labels have no uncertainty
                        return None
                    targets = {job.target: targets[job.target]}
                    job = replace(job, uncertainty_target=None)
                    _logger.warning("%s: %s", job.source, remark)
            outlines = [
                pictures.outline_result(self.upscaler, one, self._get_settings(one))
                for one in inputs
            ]
            writer, byte_count = io.select_writer(job.target, outlines)[1], 0
            streams = writer.streams or (writer.streams_frames and outlines[0].plane_count > 1)
            if job.uncertainty_target and job.uncertainty_target in targets:
                if self.stack.scales_depth:
                    raise InputError("There is no uncertainty estimate for the new planes of Z.")
                maps = [pictures.outline_uncertainty(one) for one in outlines if not one.is_label]
                io.select_writer(job.uncertainty_target, maps)
                byte_count = sum(one.nbytes for one in maps)
            is_large = byte_count + sum(one.nbytes for one in outlines) > limits.LARGE_RESULT
            inputs = [
                replace(
                    one,
                    record=record.with_settings(
                        {**self._derive_keywords(one), **one.axis_options, **omitted}
                    ),
                )
                for one in inputs
            ]
            return LoadedFile(
                job, inputs, self.always_lazy or (is_large and streams), targets, remark
            )

    def upscale(self, loaded: LoadedFile, progress: Progress) -> dict[Path, list[Picture]]:
        """Return the pictures of each target."""
        results: dict[Path, list[Picture]] = {target: [] for target in loaded.targets}
        tasks = [
            (target, picture)
            for target in loaded.targets
            for picture in loaded.pictures
            if target == loaded.job.target or not picture.is_label
        ]
        for index, (target, picture) in enumerate(tasks):
            compute = (
                pictures.upscale if target == loaded.job.target else pictures.estimate_uncertainty
            )
            task_progress = split_progress(progress, index, len(tasks))
            results[target].append(
                compute(
                    self.upscaler,
                    picture,
                    self._get_settings(picture),
                    lazy=loaded.lazy,
                    progress=task_progress,
                )
            )
        return results

    def save(
        self, loaded: LoadedFile, results: Mapping[Path, Sequence[Picture]], progress: Progress
    ) -> None:
        for index, (target, result) in enumerate(results.items()):
            target.parent.mkdir(parents=True, exist_ok=True)
            options = {"overwrite": loaded.targets[target], **self.write_options}
            try:
                io.write(
                    target,
                    result,
                    progress=split_progress(progress, index, len(results)),
                    **options,
                )
            except InputError, OSError:
                # A concurrent run may have written the same result meanwhile.
                if loaded.targets[target] or not self._is_same_result(
                    io.read_record(target), result[0].record
                ):
                    raise
        if loaded.targets.get(loaded.job.target) and not loaded.job.uncertainty_target:
            self._report_stale_uncertainty(loaded.job.target, results[loaded.job.target][0].record)

    def _report_stale_uncertainty(self, target: Path, record: Record | None) -> None:
        existing = io.read_record(path := get_uncertainty_path(target))
        expected = record and record.with_settings({"uncertainty": True})
        has_same_input = existing and record and existing.source == record.source
        if has_same_input and not self._is_same_result(existing, expected):
            _logger.warning("%s: It describes the replaced result; --uncertainty renews it.", path)

    @property
    def _common_settings(self) -> Mapping[str, Any]:
        """Any model can scale Z alone, although few accept a scale of 1."""
        is_depth_only = self.stack.scales_depth and self.settings.get("scale") == 1
        return {**self.settings, "scale": None} if is_depth_only else self.settings

    @cached_property
    def _base_record(self) -> Record:
        return Record.of(self.upscaler, self._common_settings, self.model)

    def _create_label_record(self, record: Record) -> Record:
        if not self.detect_labels:
            raise InputError(
                "It is a label image, and a model invents values between labels. Name the image "
                "that it belongs to, whose labels are upscaled with it, or pass --model nearest."
            )
        settings = {"scale": record.settings["scale"]}
        # The suffix tells it from the result of --model nearest, whose input may be any image.
        source = f"{record.source}-labels"
        return replace(Record.of(registry.get("nearest"), settings), source=source)

    def _derive_keywords(self, picture: Picture) -> dict[str, Any]:
        """Return the call's keywords that depend on the image."""
        keywords = self._get_scale(picture)
        scale = keywords.get("scale", self.settings.get("scale"))
        axes = replace(picture.geometry, steps=picture.measured_steps)
        return keywords | self.stack.get_keywords(self.upscaler, axes, scale)

    def _get_scale(self, picture: Picture) -> dict[str, Any]:
        """Return the `scale` keyword that gives `sizes`, if there are any."""
        factors = {letter: size / picture.get_length(letter) for letter, size in self.sizes.items()}
        if not factors:
            return {}
        if not all(1 <= factor <= MAX_SCALE for factor in factors.values()):
            raise InputError(
                f"It is {picture.get_length('X')} wide and {picture.get_length('Y')} high, and "
                f"--width and --height must be 1 to {MAX_SCALE} times that."
            )
        letters = (picture.axes[axis] for axis in picture.geometry.spatial)
        scale = [factors.get(letter, max(factors.values())) for letter in letters]
        return {"scale": scale if self.stack.scales_depth else self.upscaler.parse_scale(scale)}

    def _get_settings(self, picture: Picture) -> dict[str, Any]:
        return {**self.settings, **self._derive_keywords(picture)}

    def _find_pending_targets(self, job: Job, record: Record) -> dict[Path, bool]:
        targets = {}
        for target in job.targets:
            existing = io.read_record(target) if target.exists() and not self.overwrite else None
            expected = record.with_settings({"uncertainty": target != job.target})
            if existing and existing.model == "nearest" != record.model and self.detect_labels:
                expected = self._create_label_record(record)
            if existing and not self._is_same_result(existing, expected):
                raise InputError(
                    f"{target} exists, from another input, model or setting. Choose another name, "
                    "or pass --overwrite."
                )
            is_complete = existing and io.is_complete(target)
            if not is_complete or sidecars.lacks_world_file(target, job.source):
                targets[target] = self.overwrite or existing is not None
                io.validate_output_path(target, overwrite=targets[target])
        return targets

    def _correct_metadata(self, picture: Picture) -> Picture:
        picture = picture.with_axes(self.axes)
        picture = replace(picture, axes=self.stack.name_axes(picture.geometry).letters)
        return picture.recalibrate(self.pixel_sizes) if self.pixel_sizes else picture

    def _compute_fingerprint(self, source: Path) -> str:
        """Hash the input, and the settings that change a result but are not in its call."""
        settings = [
            *self.pixel_sizes.items(),
            *self.sizes.items(),
            *sorted(self.write_options.items()),
            (self.settings.get("scale"), self.stack),
        ]
        salt = (self.axes or "").upper() + "".join(repr(item) for item in settings if item[1])
        digest, dated_files = hashlib.sha256(salt.encode()), [source]
        if source.is_dir():
            dated_files = sorted(p for p in source.rglob("*", recurse_symlinks=True) if p.is_file())
        else:
            with source.open("rb") as file:
                digest.update(file.read(_MAX_HASHED_BYTES))
                dated_files = dated_files if file.read(1) else []
        for path in sidecars.list_sidecar_files(source):
            with path.open("rb") as file:
                digest.update(file.read(_MAX_HASHED_BYTES))
        for path in dated_files:
            status = path.stat()
            digest.update(
                f"{path.relative_to(source)!a} {status.st_size} {status.st_mtime_ns}".encode()
            )
        return digest.hexdigest()[:32]

    def _is_same_result(self, existing: Record | None, expected: Record | None) -> bool:
        # These keywords follow from the input and from settings that the fingerprint covers.
        derived = {
            *AxisOptions.__annotations__,
            "context_axis",
            *["scale"] * bool(self.sizes or self.stack.scales_depth),
        }

        def get_key(record: Record) -> tuple[object, ...]:
            settings = {key: value for key, value in record.settings.items() if key not in derived}
            return (
                record.digest or record.model,
                record.plugin,
                record.parameters,
                settings,
                record.source,
            )

        return (
            existing is not None and expected is not None and get_key(existing) == get_key(expected)
        )
