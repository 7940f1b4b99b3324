"""Rank models on images that have no reference, beside bicubic and smoothed."""

import argparse
from pathlib import Path

from sr_plugins.cli.common import (
    add_stack_arguments,
    announce_compilation,
    print_error,
    print_output,
)
from sr_plugins.cli.evaluate import add_scoring_arguments, load_models
from sr_plugins.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE", help="image files or directories")
    add_scoring_arguments(parser)
    add("-s", "--scale", type=int, help="1 checks denoising (default: 2)")
    add_stack_arguments(parser)
    add("--seed", type=int, default=0, help="for the windows and the noise (default: %(default)s)")


def run(options: argparse.Namespace) -> int:
    from sr_plugins.files.stack_options import StackOptions
    from sr_plugins.samples.images import iterate_images
    from sr_plugins.samples.pixel_size import describe_mismatch
    from sr_plugins.scoring.checking import Check, check

    models, failures, has_results = load_models(options), list[str](), False
    stack = StackOptions(options.scale_z, options.isotropic, options.context)
    with announce_compilation():
        for image in iterate_images(options.images, options.axis_options, failures):
            try:
                keywords = {
                    "scale": 2 if options.scale is None else options.scale,
                    "seed": options.seed,
                }
                keywords |= stack.get_keywords(models[0], image.named_axes, options.scale)
                result = check(image.data, models, **keywords, **image.axes.options)
            except InputError as error:
                failures.append(f"{image.name}: {error}")
                continue
            mismatches = filter(None, (describe_mismatch(one, image.pixel_size) for one in models))
            title = f"{image.name}, x{result.scale}:"
            print_output("\n".join([title, result.format_table(), result.verdict, *mismatches, ""]))
            failures += result.failures
            has_results = True
    if has_results:
        print(Check.limits)
    for failure in dict.fromkeys(failures):
        print_error(failure)
    return int(bool(failures))
