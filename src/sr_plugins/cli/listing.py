"""List the upscalers."""

import argparse

from sr_plugins import registry
from sr_plugins.cli.common import print_error, print_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Your own models are read from {registry.get_user_directory()}".replace(
        "%", "%%"
    )


def run(options: argparse.Namespace) -> int:
    rows = [("NAME", "SCALES", "FROM", "SUMMARY")]
    rows += [
        (i.name, _format_scales(i.scales), i.provider, i.summary) for i in registry.list_upscalers()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_output("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())
    for problem in registry.problems():
        print_error(problem)
    return 0


def _format_scales(scales: tuple[int, ...]) -> str:
    if len(scales) > 4 and scales == tuple(range(scales[0], scales[-1] + 1)):
        return f"{scales[0]}-{scales[-1]}"
    return ",".join(map(str, scales))
