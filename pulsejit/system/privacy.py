"""Files that only their owner can write: by mode bits, or on Windows by an access control list."""

import os
import re
import sys
from pathlib import Path

if sys.platform == "win32":
    from pulsejit.system import windows

# As Windows abbreviates them: the system and administrators, who can write anything, and a file's own owner.
_WINDOWS_TRUSTED = {"SY", "BA", "OW"}


def create_private(path: Path) -> None:
    """A new, empty file, whatever its folder would pass on to it."""
    if sys.platform == "win32":
        windows.create_file(path, f"O:{windows.user()}D:P(A;;FA;;;{windows.user()})")
    else:
        path.touch(mode=0o600, exist_ok=False)


def is_private(descriptor: int) -> bool:
    """Whether an open file is this user's, and no other user can have written it."""
    if sys.platform == "win32":
        return admits_only(windows.user(), windows.security_of(descriptor))
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def admits_only(user: str, security: str) -> bool:
    """Whether a Windows security descriptor, in its text form, gives no other user any access.

    "O:BAD:P(A;;FA;;;SY)" says that administrators own a file, and that its list (D) allows (A) all file access
    (FA) to the system. A file without a list is open to everyone.
    """
    parts = re.fullmatch(r"O:(.+?)D:(?:P|AI|AR)*((?:\([^()]*\))+)", security)
    if not parts:
        return False
    entries = [entry.split(";") for entry in parts[2][1:-1].split(")(")]
    admitted = {parts[1], *(fields[-1] for fields in entries if fields[0] != "D")}  # this D denies
    return admitted <= {user, *_WINDOWS_TRUSTED}
