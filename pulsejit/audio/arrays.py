"""Reading NumPy files."""

import os

import numpy as np

from pulsejit.errors import UsageError


def load_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a .npz file by name, or that of a .npy file, mapped into memory, under ""."""
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            return {name: np.asarray(array) for name, array in content.items()}
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise UsageError(f"{path} does not fit in memory; a .npy file need not") from error
    except Exception as error:  # NumPy lets through whatever zipfile, zlib and tokenize raise
        raise UsageError(f"{path} is not a NumPy file of numbers, or it is cut short") from error
