"""Speed and memory measurements. Run them from the repository's root, on a quiet machine."""

import sys
from pathlib import Path

# The benchmarks find and feed models with the tests' helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
