"""The limits on an untrusted model, and the file access that enforces them."""

from pathlib import Path

MAX_FILE_BYTES = 2**31 - 2**20  # with its external data; protobuf's limit is 2 GiB
MAX_NODE_COUNT = 100_000
MAX_MESSAGE_COUNT = 5 * MAX_NODE_COUNT
MAX_WEIGHT_USES = 2**29  # 30 times ESRGAN's
MAX_TENSOR_VALUES = 2**29
MAX_FIXED_SIZE = 4096
_MAX_QUOTED_LENGTH = 300


def quote(text: str) -> str:
    """Return a file's own text for a message: short, on one line, without control characters."""
    return repr(text[:_MAX_QUOTED_LENGTH])


def resolve_inside(directory: Path, name: str) -> Path:
    """Return the regular file `name` below `directory`. Raises ValueError for any other path."""
    # The lexical test comes first: on Windows, resolving a UNC path contacts its host.
    is_relative = not Path(name).anchor and ".." not in Path(name).parts
    if not (is_relative and (directory / name).resolve().is_relative_to(directory.resolve())):
        raise ValueError(f"it refers to {quote(name)}, which is outside its own directory")
    if not (directory / name).is_file():
        raise ValueError(f"it refers to {quote(name)}, which is not a file in its directory")
    return directory / name


def read_bytes(
    path: Path, limit: int = MAX_FILE_BYTES, offset: int = 0, length: int | None = None
) -> bytes:
    """Read `length` bytes from `offset`, by default to the end. Raises ValueError above `limit`."""
    size = path.stat().st_size
    length = size - offset if length is None else length
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"{quote(path.name)} has no {length:,} bytes at offset {offset:,}")
    if length > limit:
        raise ValueError(f"it needs {length:,} bytes of {quote(path.name)}, above {limit:,}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
