"""The limits that keep a small file from taking hours, or all of the memory. docs/input.md states them."""

MAX_DEPTH = 32  # Lists and structs inside one another. Logs have two or three levels.
MAX_LINE = 64 << 20  # Characters of one row of a text file.
# Logs shrink 3 to 30 times when compressed. The ratio counts only once there is enough to matter.
MAX_RATIO = 200
FREE_BYTES = 256 << 20

JOINED = (
    "is several files joined end to end, which its format does not allow. Put them in one folder instead."
)


class Unreadable(Exception):
    """A file cannot be read as a table. The message completes a sentence that starts with its path."""


def check_unpacking(packed: int, unpacked: int) -> None:
    """Refuses a file of which `packed` bytes have become `unpacked`, if that is past the limit."""
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise Unreadable(
            f"unpacks to more than {MAX_RATIO} times its size, which is the limit above {FREE_BYTES >> 20} "
            "MB. If it is a real table, store it uncompressed, or in smaller files."
        )


def check_depth(depth: int) -> None:
    """Refuses a file whose values are nested `depth` levels deep, if that is past the limit."""
    if depth > MAX_DEPTH:
        raise Unreadable(f"has values nested more than {MAX_DEPTH} levels deep, which is the limit.")
