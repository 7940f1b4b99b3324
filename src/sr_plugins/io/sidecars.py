"""The files beside an image that hold a part of its metadata."""

from contextlib import suppress
from pathlib import Path

from sr_plugins.io import formats
from sr_plugins.io.metadata.geo import find_world_file, get_world_path


def lacks_world_file(result: Path, source: Path) -> bool:
    """Return whether `result` must have a world file, as `source` has, and has none."""
    file_format = formats.get_format_by_name(result)
    writes_one = file_format and file_format.writer and file_format.writer.world_file
    return bool(writes_one and find_world_file(source) and not get_world_path(result).exists())


def list_sidecar_files(path: Path) -> list[Path]:
    """Return an input's world file and its OME companion file, if it has them."""
    if not path.is_file():
        return []
    files = [find_world_file(path)]
    if formats.detect_format(path) is formats.TIFF:
        from sr_plugins.io.tiff import damage, ome_planes

        with suppress(Exception), damage.open_file(path) as file:  # reading reports any damage
            files.append(ome_planes.find_companion(file, path))
    return [file for file in files if file and file.is_file()]
