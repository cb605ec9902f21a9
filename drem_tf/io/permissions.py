"""Who may read a local file that is about to be written."""

import contextlib
import os
import pathlib
import shutil
import stat
from collections.abc import Iterable


def inherit(new: str, target: str, sources: Iterable[str]) -> None:
    """Gives `new` the owner and mode of the `target` that it will replace, less what `sources` withhold.

    Args:
        new: A file or folder that nobody else can reach yet.
        target: The real path that it will take.
        sources: The local files that its content comes from.
    """
    mode = os.stat(new).st_mode
    if os.path.exists(target):
        old = os.stat(target)
        mode = old.st_mode
        for owner in (old.st_uid, -1):  # Only root may give a file away.
            with contextlib.suppress(PermissionError):
                os.chown(new, owner, old.st_gid)
        if os.stat(new).st_gid != old.st_gid and not mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXG
    group = os.stat(new).st_gid
    for source in sources:
        mode &= ~_withheld(source, target, group)
    # Some file systems, such as those of memory sticks, have no modes.
    with contextlib.suppress(PermissionError):
        if os.path.exists(target):
            shutil.copystat(target, new)  # For its access control list, without which the mode grants more.
            os.utime(new)
        os.chmod(new, stat.S_IMODE(mode))


def _withheld(source: str, target: str, group: int) -> int:
    """The mode bits of those who cannot read `source`, or enter a folder that guards it and not `target`."""
    file = pathlib.Path(source).resolve()
    folders = set(file.parents) - set(pathlib.Path(target).parents)
    withheld = 0
    for path, others in [(file, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in folders)]:
        status = path.stat()
        if not status.st_mode & others:
            shared = status.st_gid == group and status.st_mode & others << 3
            withheld |= stat.S_IRWXO if shared else stat.S_IRWXO | stat.S_IRWXG
    return withheld
