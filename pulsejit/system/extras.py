"""Packages that the default install leaves out."""

import sys
from importlib import import_module
from types import ModuleType

from pulsejit.errors import UsageError


def how_to_install(extra: str) -> str:
    """The remedy for a missing extra. It names this Python, since a bare `pip` may be another's."""
    return f'in your clone of pulsejit, run {sys.executable} -m pip install ".[{extra}]"'


def imported(module: str, extra: str, feature: str) -> ModuleType:
    """The module, or an error that names the extra to install for `feature`."""
    try:
        return import_module(module)
    except ImportError as error:
        missing = (error.name or module).split(".")[0]
        raise UsageError(f"{feature} needs {missing}: {how_to_install(extra)}") from error
