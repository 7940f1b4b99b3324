"""Delete one of your own models."""

import argparse

from sr_plugins.cli.common import print_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a name from `sr-plugins list`")


def run(options: argparse.Namespace) -> int:
    from sr_plugins.registry.saving import uninstall

    print_output(f"Deleted {uninstall(options.name)}")
    return 0
