"""Running Python in a child process, for work that changes process-wide settings or may abort."""

import os
import subprocess
import sys
from pathlib import Path

from pulsejit.errors import Error

# On Windows, the child of a program without a console would open one.
NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def _is_frozen() -> bool:
    """PyInstaller, cx_Freeze and py2exe set `sys.frozen`. Nuitka marks each module that it compiles."""
    nuitka = getattr(sys.modules.get("__main__"), "__compiled__", None)
    return bool(getattr(sys, "frozen", False) or getattr(nuitka, "standalone", False))


def run_python(*arguments: str) -> subprocess.CompletedProcess[str]:
    """The child imports what this process would, and none of the user's Numba settings reach it."""
    if _is_frozen():
        raise Error(
            "compiling starts sys.executable, which in a frozen application would start the application "
            "again; compile beforehand with Python itself, and ship the library that program.export writes"
        )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    environment["PYTHONIOENCODING"] = "utf-8"
    try:
        return subprocess.run(
            [sys.executable or "", "-P", *arguments],
            cwd=Path(__file__).parent,  # Numba reads `.numba_config.yaml` from the working directory
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
            creationflags=NO_WINDOW,
        )
    except OSError as error:
        raise Error(
            f"compiling starts sys.executable, {sys.executable!r}, which failed: {error.strerror}; "
            "set it to a Python interpreter"
        ) from error
