"""Without PyTorch."""

import sys

import pytest

import pulsejit


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(pulsejit.UsageError, match=r'pip install "\.\[torch\]"'):
        pulsejit.from_torch(None, None)
