"""The `sr-plugins` command.

Each subcommand is a module with `add_arguments(parser)` and `run(options) -> exit status`. They
import the heavy parts inside `run`, so that `--help` and `list` start quickly.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import cache, partial

from sr_plugins._version import __version__
from sr_plugins.cli import (
    check,
    evaluate,
    export,
    info,
    install,
    listing,
    train,
    uninstall,
    upscale,
)
from sr_plugins.cli.common import print_error
from sr_plugins.cli.interruption import INTERRUPTED_STATUS, interrupt_on_signals, start_watchdog
from sr_plugins.errors import SRError
from sr_plugins.runtime.logs import capture_warnings

_COMMANDS = {
    "upscale": upscale,
    "list": listing,
    "info": info,
    "install": install,
    "uninstall": uninstall,
    "train": train,
    "evaluate": evaluate,
    "check": check,
    "export": export,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("sr-plugins", description="Image super-resolution.")
    parser.add_argument("--version", action="version", version=f"sr-plugins {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    options = parser.parse_args(arguments)
    # A character that the console cannot encode must not end the run.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Without `arguments`, the process is the command's own, and may be ended.
    report_interruption = cache(partial(print_error, "Interrupted."))
    if arguments is None:
        start_watchdog(report_interruption)
    try:
        with interrupt_on_signals(), capture_warnings("sr_plugins", print_error):
            return int(_COMMANDS[options.command].run(options))
    except (SRError, OSError, MemoryError) as error:
        print_error(str(error) or "Out of memory.")
        return 1
    except KeyboardInterrupt:
        report_interruption()
        return INTERRUPTED_STATUS
