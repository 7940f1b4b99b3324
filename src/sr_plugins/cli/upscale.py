"""Upscale image files, or directories of them."""

import argparse
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sr_plugins.cli.common import (
    add_model_arguments,
    add_stack_arguments,
    announce_compilation,
    load_model,
    print_error,
    print_message,
    print_output,
)
from sr_plugins.errors import InputError, import_optional
from sr_plugins.runtime.logs import capture_warnings
from sr_plugins.runtime.progress import PROGRESS_TOTAL

if TYPE_CHECKING:
    from sr_plugins.core.axes import Step
    from sr_plugins.files.batch import Outcome
    from sr_plugins.files.destinations import Plan
    from sr_plugins.files.file_upscaler import FileUpscaler

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_CONNECT_TIMEOUT = 10  # seconds
_CALL_KEYWORDS = "scale", "strength", "in_range", "ensemble", "dtype"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="image files or directories")
    add("-o", "--output", required=True, type=Path, help="a file, or a directory for the results")
    add_model_arguments(parser, scale_type=float)
    add("--width", type=int, help="of the result, in pixels, in place of --scale")
    add("--height", type=int, help="likewise; one of the two alone keeps the aspect ratio")
    add_stack_arguments(parser)
    add("--strength", type=float, default=1.0, help="from 0, bicubic, to 1, the model (default)")
    add("--uncertainty", action="store_true", help="also write each pixel's expected rms error")
    add("--format", type=_parse_format, help="a suffix, such as png (default: each input's own)")
    add("--quality", type=int, help="of JPEG and WebP, from 1 to 100 (default: 95, or lossless)")
    add("--compression", choices=("none", "deflate", "lzw", "zstd"), help="of TIFF and OME-Zarr")
    add("--keep-gps", action="store_true", help="copy the GPS position into the result")
    add("--overwrite", action="store_true", help="replace existing results; never an input")
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="skip the files and directories that match a glob, such as '*_raw.tif'; repeatable",
    )
    add("--dry-run", action="store_true", help="list what would happen, and write no result")
    add("--report", type=Path, metavar="FILE.json", help="list every file's outcome and reason")
    add(
        "--detect-labels",
        action=argparse.BooleanOptionalAction,
        help="enlarge masks and label images by nearest neighbor (default: yes, except for one "
        "named file with --model)",
    )
    add("--axes", help="a letter for each axis, such as ZYX; S is color (default: the file's)")
    add(
        "--pixel-size",
        type=_parse_pixel_size,
        default={},
        metavar="[[Z,]Y,]X[UNIT]",
        help="the input's, in place of the file's, such as 0.1 or 300,65,65nm (default unit: µm)",
    )
    add(
        "--in-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the values that the model sees as black and white (default: each plane's own)",
    )
    add("--dtype", help="of the result, such as float32 (default: the input's)")
    add("--scheduler", metavar="ADDRESS", help="compute on this dask.distributed cluster")
    add("-q", "--quiet", action="store_true", help="no progress bar and no summary")


def run(options: argparse.Namespace) -> int:
    from sr_plugins.files import batch, destinations, report
    from sr_plugins.files.file_upscaler import FileUpscaler
    from sr_plugins.files.stack_options import StackOptions
    from sr_plugins.io.formats import WriteOptions

    sizes = {a: n for a, n in (("X", options.width), ("Y", options.height)) if n is not None}
    if sizes and options.scale is not None:
        raise InputError("Give either --scale, or --width and --height.")
    plan = destinations.plan_jobs(
        options.inputs,
        options.output,
        options.format,
        uncertainty=options.uncertainty,
        exclude=options.exclude,
    )
    if options.report:
        report.validate_report_path(options.report)
    upscaler = load_model(options)
    # An invalid option fails once, rather than for every file.
    upscaler.plan_call("uint8", uncertainty=options.uncertainty)
    WriteOptions(quality=options.quality)
    is_explicit = options.model and len(plan.jobs) == 1 and not plan.jobs[0].is_discovered
    file_upscaler = FileUpscaler(
        upscaler,
        {name: getattr(options, name) for name in _CALL_KEYWORDS},
        options.axes,
        options.overwrite,
        always_lazy=bool(options.scheduler),
        model=Path(options.model).name if Path(options.model or "").suffix else None,
        pixel_sizes=options.pixel_size,
        sizes=sizes,
        write_options={
            name: getattr(options, name) for name in ("quality", "compression", "keep_gps")
        },
        stack=StackOptions(options.scale_z, options.isotropic, options.context),
        detect_labels=not is_explicit if options.detect_labels is None else options.detect_labels,
    )
    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # libpng warns about valid files
    outcomes: list[Outcome] = []
    warnings: list[str] = []
    with ExitStack() as stack:
        if options.report:  # also after an interruption
            stack.callback(
                lambda: report.write_report(
                    options.report, report.list_entries(plan, outcomes, warnings)
                )
            )
        stack.enter_context(capture_warnings("sr_plugins", warnings.append))
        if options.dry_run:
            outcomes += batch.predict_outcomes(file_upscaler, plan.jobs)
            for entry in report.list_entries(plan, outcomes):
                print_output(_format_entry(entry))
        else:
            _run_jobs(file_upscaler, plan, options, outcomes)
    counts = Counter(outcome.status for outcome in outcomes)
    if not options.quiet and (summary := _format_summary(plan, counts, options.output)):
        print_message(summary)
    return int(counts["failed"] > 0)


def _run_jobs(
    upscaler: FileUpscaler, plan: Plan, options: argparse.Namespace, outcomes: list[Outcome]
) -> None:
    from sr_plugins.files import batch

    with (
        _connect_to_cluster(options.scheduler),
        announce_compilation(),
        _create_progress_bar(options.quiet) as bar,
    ):
        for outcome in batch.run(upscaler, plan.jobs, lambda done, _: bar.update(done - bar.n)):
            outcomes.append(outcome)
            bar.set_postfix_str(f"{len(outcomes)} of {len(plan.jobs)} files", refresh=False)
            if outcome.message:
                print_error(outcome.message)


def _format_entry(entry: dict[str, Any]) -> str:
    line = f"{entry['outcome']:<9}{entry['input']}"
    line += f" -> {', '.join(entry['outputs'])}" * bool(entry["outputs"])
    return " ".join(f"{line}: {entry['reason']}".removesuffix(": ").splitlines())


def _parse_format(name: str) -> str:
    """Return the usual suffix of the format that `name` is a suffix of."""
    from sr_plugins.io import formats

    suffix = f".{name.lower().lstrip('.')}"
    file_format = formats.get_format_by_name(Path(f"result{suffix}"))
    if suffix not in formats.WRITE_SUFFIXES or not file_format:
        choices = ", ".join(one[1:] for one in formats.PRIMARY_WRITE_SUFFIXES)
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {choices}")
    return suffix if suffix.endswith(".gz") else file_format.suffixes.split()[0]


def _parse_pixel_size(text: str) -> dict[str, Step]:
    from sr_plugins.io import units

    match = re.fullmatch(r"(.*[\d.])\s*(\D*)", text)
    sizes, unit = (match[1].split(","), match[2] or "µm") if match else ([], "")
    letters = "ZYX"[-max(len(sizes), 2) :]
    sizes = sizes * 2 if len(sizes) == 1 else sizes
    try:
        steps = units.create_steps(**{a: (n, unit) for a, n in zip(letters, sizes, strict=True)})
    except ValueError:
        steps = {}
    if len(steps) < len(letters) or not units.get_symbol(steps["X"].unit, "X"):
        raise argparse.ArgumentTypeError(f"{text!r} is not 1 to 3 positive sizes and a length unit")
    return steps


def _create_progress_bar(quiet: bool) -> Any:
    """Show it on a terminal only. Files differ in size, so the estimate averages the whole run."""
    from tqdm import tqdm

    return tqdm(
        total=PROGRESS_TOTAL,
        bar_format=_BAR_FORMAT,
        disable=quiet or None,
        leave=False,
        miniters=0,
        smoothing=0,
    )


def _format_summary(plan: Plan, counts: Counter[Any], output: Path) -> str:
    if len(plan.jobs) == 1 and not plan.ignored and not counts["excluded"]:
        templates = {"written": "Wrote {}.", "skipped": "{} is done already.", "failed": ""}
        templates["planned"] = "Would write {}."
        return templates[next(iter(counts))].format(" and ".join(map(str, plan.jobs[0].targets)))
    parts = {
        f"written to {output}": counts["written"],
        f"would be written to {output}": counts["planned"],
        "done already": counts["skipped"],
        "skipped as results of sr-plugins": counts["excluded"],
        "failed": counts["failed"],
        "hidden or excluded": len(plan.excluded),
    }
    if plan.ignored:
        parts[f"ignored as not images, such as {plan.ignored[0].name}"] = len(plan.ignored)
    return "; ".join(f"{count} {label}" for label, count in parts.items() if count) + "."


@contextmanager
def _connect_to_cluster(address: str | None) -> Iterator[None]:
    if not address:
        yield
        return
    distributed = import_optional("distributed", "distributed", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler responds at {address} ({error}). Check the address."
        ) from error
    with client:
        yield
