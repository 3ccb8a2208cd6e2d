"""The manual's code. A `python` block runs anywhere; a `py` block needs a tool, a device or a model."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def code_of(page, marker=None):
    """The page's `python` blocks, and then its `py` block that contains `marker`."""
    blocks = re.findall(r"^```(python|py)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    special = [code for kind, code in blocks if kind == "py" and marker and marker in code]
    assert len(special) == bool(marker)
    return "\n".join([*(code for kind, code in blocks if kind == "python"), *special])
