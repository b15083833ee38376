"""Says what to do about a data folder that this user may not write, as a bind mount often is."""

import errno
import os
from pathlib import Path


def require_writable(folder: Path) -> None:
    """Raises PermissionError."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def explain_unusable(folder: Path, error: OSError) -> str:
    if not isinstance(error, PermissionError):
        return f"cannot use {folder}: {error.strerror}"
    user, folder = f"{os.geteuid()}:{os.getegid()}", folder.absolute()
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    return (
        f"cannot use {folder}: user {user} may not write to {existing}. "
        f"Run `chown -R {user}` on that folder, or on the host's if it is a bind mount"
    )
