"""Packages that the default install leaves out."""

from importlib import import_module
from types import ModuleType

from pulsejit.errors import UsageError


def imported(module: str, extra: str, feature: str) -> ModuleType:
    """The module, or an error that names the extra to install for `feature`."""
    try:
        return import_module(module)
    except ImportError as error:
        missing = (error.name or module).split(".")[0]
        raise UsageError(f'{feature} needs {missing}: pip install "pulsejit[{extra}]"') from error
