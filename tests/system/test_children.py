"""Child processes are Python, and never the application itself."""

import subprocess
import sys

import pytest

from pulsejit import Error
from pulsejit.system.children import run_python


def test_a_frozen_application_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("a process was started"))
    with pytest.raises(Error, match="frozen application"):
        run_python("-c", "")
