"""The JSON report of a run: every file that it found, with its outcome and the reason."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sr_plugins._version import __version__
from sr_plugins.errors import InputError
from sr_plugins.files.batch import Outcome
from sr_plugins.files.destinations import Plan
from sr_plugins.io.search import NOT_AN_IMAGE
from sr_plugins.runtime.atomic import write_atomically

_MARKER = b'{\n "sr_plugins_version"'


def list_entries(
    plan: Plan, outcomes: Sequence[Outcome], warnings: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Return an entry for each file. `outcomes` are those of the first jobs of `plan`."""
    warnings_by_path = defaultdict(list)
    for warning in warnings:
        path, _, text = warning.partition(": ")
        warnings_by_path[path].append(text)
    entries = []
    for index, job in enumerate(plan.jobs):
        status, reason = "unfinished", "The run was stopped."
        if index < len(outcomes):
            status, reason = outcomes[index].status, outcomes[index].reason
        # An encoder knows only the name of its result.
        names = str(job.source), *map(str, job.targets), job.target.name
        outputs = outcomes[index].outputs if index < len(outcomes) else ()
        texts = [text for name in dict.fromkeys(names) for text in warnings_by_path[name]]
        entries.append((job.source, status, reason, outputs, texts))
    entries += [(path, "ignored", NOT_AN_IMAGE, (), []) for path in plan.ignored]
    entries += [(path, "excluded", reason, (), []) for path, reason in plan.excluded.items()]
    return [
        {
            "input": str(path),
            "outcome": status,
            "reason": reason,
            "outputs": list(map(str, outputs)),
            "warnings": texts,
        }
        for path, status, reason, outputs, texts in entries
    ]


def validate_report_path(path: Path) -> None:
    """Raise unless `path` is free or an earlier report."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"The parent directory of report={str(path)!r} does not exist.")
    if path.suffix.lower() != ".json":
        raise InputError(f"report={str(path)!r} must end in .json.")
    if path.exists() and not path.read_bytes().startswith(_MARKER):
        raise InputError(f"{path} exists and is not a report. Choose another name.")


def write_report(path: Path, entries: list[dict[str, Any]]) -> None:
    text = json.dumps({"sr_plugins_version": __version__, "files": entries}, indent=1)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(f"{text}\n".encode())
