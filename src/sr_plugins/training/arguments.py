"""Numeric options on the command lines of the shipped models' trainers."""

import argparse
import sys
from collections.abc import Callable
from typing import Any


def make_range_parser(
    number_type: type, minimum: float, maximum: float = sys.float_info.max
) -> Callable[[str], Any]:
    def parse_number(text: str) -> Any:
        if not minimum <= number_type(text) <= maximum:
            bound = f"to {maximum:g}" if maximum < sys.float_info.max else "up"
            raise argparse.ArgumentTypeError(f"{text} is not a number from {minimum:g} {bound}")
        return number_type(text)

    return parse_number
