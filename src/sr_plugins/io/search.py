"""Finding the images in directories."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from sr_plugins.errors import InputError
from sr_plugins.io import formats

NOT_AN_IMAGE = "It is not an image in a readable format."


def find(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, and the images below the directories in `paths`."""
    images = []
    for path in paths:
        if not (found := list(iterate_image_paths(path))):
            raise create_no_images_error(path)
        images += found
    return images


def create_no_images_error(directory: Path) -> InputError:
    return InputError(f"{directory}: It contains no image in a readable format. Check the path.")


def is_plain_directory(path: Path) -> bool:
    """Return whether `path` is a directory that is not itself one image."""
    return path.is_dir() and not formats.is_zarr(path) and not formats.is_dicom_series(path)


def iterate_image_paths(
    path: Path,
    output: Path | None = None,
    patterns: Sequence[str] = (),
    on_skipped: Callable[[Path, str], object] = lambda path, reason: None,
) -> Iterator[Path]:
    """Yield the images at or below `path`, sorted.

    Hidden entries, the directory `output` and matches of the glob `patterns` are skipped. A symlink
    is followed once. An entry that cannot be opened is yielded, so that reading it reports the
    cause. `on_skipped` is called with every other entry and the reason.
    """
    visited = {output.resolve(): "It is the output directory."} if output else {}

    def visit(entry: Path) -> Iterator[Path]:
        if entry != path and entry.name.startswith("."):
            on_skipped(entry, "It is hidden.")
            return
        if pattern := next((one for one in patterns if entry.match(one)), None):
            on_skipped(entry, f"It matches --exclude {pattern}.")
            return
        try:
            children = sorted(entry.iterdir()) if is_plain_directory(entry) else None
            is_image = entry == path or entry.is_dir() or _is_image_file(entry)
        except OSError:
            children, is_image = None, True
        if children is None and is_image:
            yield entry
        elif children is None:
            on_skipped(entry, NOT_AN_IMAGE)
        elif entry.resolve() in visited:
            on_skipped(entry, visited[entry.resolve()])
        else:
            visited[entry.resolve()] = f"It is the same directory as {entry}."
            for child in children:
                yield from visit(child)

    return visit(path)


def _is_image_file(path: Path) -> bool:
    """Decide by the suffix, or by the content if there is none."""
    if continuation := re.fullmatch(r"(.*NDTiffStack)_\d+\.tif", path.name):
        return not path.with_name(f"{continuation[1]}.tif").exists()  # which reads all of the set
    if path.suffix[1:2].isalpha():  # DICOM files are named by dotted numbers
        return bool(formats.split_suffix(path.name)[1])
    try:
        formats.detect_format(path)
    except InputError:
        return False
    return True
