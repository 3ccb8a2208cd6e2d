"""Reading and writing NumPy files."""

import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from pulsejit.artifact.artifact import Port
from pulsejit.errors import UsageError

_COPY_BYTES = 1 << 22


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


class ArraySink:
    """One output in the model's own layout, with the streams on a new first axis if there are several.

    Its length is known only at the end, so frames wait in a scratch file, time first.
    """

    def __init__(self, port: Port, streams: int, folder: Path, files: ExitStack) -> None:
        self.port, self.streams, self.frames = port, streams, 0
        self.spool = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115

    def write(self, arrays: Sequence[np.ndarray | None]) -> None:
        """Takes an array for each stream; a final output has None until the flush."""
        if arrays[0] is None:
            return
        stacked = np.stack(arrays)  # type: ignore[arg-type]
        frames = stacked[None] if self.port.axis is None else np.moveaxis(stacked, self.port.axis + 1, 0)
        self.frames += len(frames)
        self.spool.write(frames.tobytes())

    def save(self, file: IO[bytes]) -> None:
        port = self.port
        shape = (self.streams,) * (self.streams > 1) + port.with_frames(self.frames)
        header = {"descr": port.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        # The file is [row, time, item], and the spool [time, row, item].
        rows = self.streams * math.prod(port.shape[: port.axis or 0])
        item = port.dtype.itemsize * math.prod(port.with_frames(1)[port.axis or 0 :])
        origin, count = file.tell(), max(1, _COPY_BYTES // max(rows * item, 1))
        self.spool.seek(0)
        for start in range(0, self.frames if rows * item else 0, count):
            block = np.frombuffer(self.spool.read(count * rows * item), f"V{item}").reshape(-1, rows)
            for row in range(rows):
                file.seek(origin + (row * self.frames + start) * item)
                file.write(block[:, row].tobytes())


def save_arrays(sinks: Sequence[ArraySink], path: Path, kind: str) -> None:
    if kind == "NPY":
        with path.open("wb") as file:
            sinks[0].save(file)
        return
    with zipfile.ZipFile(path, "w") as archive:
        for sink in sinks:
            with tempfile.TemporaryFile(dir=path.parent) as saved:  # a member of an archive cannot seek
                sink.save(saved)
                saved.seek(0)
                with archive.open(f"{sink.port.name}.npy", "w", force_zip64=True) as member:
                    shutil.copyfileobj(saved, member)
