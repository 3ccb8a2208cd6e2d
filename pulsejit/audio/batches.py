"""Many files through one program, on several cores. Steps release the GIL, so threads are enough."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event

from tqdm import tqdm

from pulsejit.audio import layout
from pulsejit.audio.passage import Notify
from pulsejit.audio.sources import open_source
from pulsejit.audio.writing import Job, format_of
from pulsejit.audio_files import sndfile
from pulsejit.errors import Error, UsageError
from pulsejit.system.files import require_writable

# Recordings in a folder. Those that cannot be read are among them, so that they are reported and not passed over.
_RECORDINGS = {*sndfile.FORMATS, "OPUS", "M4A", "AAC", "WEBM", "WMA"} - {"RAW", "MAT4", "MAT5"}


def listed(sources: Sequence[str], output: str, suffix: str | None) -> dict[str, Path]:
    """Each file to read, and its place under the output folder. A folder's subfolders keep their names."""
    if suffix is not None:
        format_of(f"name.{str(suffix).lstrip('.')}")
    looks_like_file = not os.path.isdir(output) and layout.kind_of(output) in {
        *_RECORDINGS,
        "CSV",
        "NPY",
        "NPZ",
    }
    if layout.PIPE in (*sources, output) or os.path.isfile(output) or looks_like_file:
        raise UsageError(
            f"several inputs need files of their own, so the output must be a folder, not {output}"
        )
    found: dict[str, Path] = {}
    for source in sources:
        if not os.path.exists(source):
            raise UsageError(f"cannot read {source}: no such file or folder")
        if os.path.isdir(source):
            found |= {str(file): file.relative_to(source) for file in _within(Path(source), Path(output))}
        else:
            found[source] = Path(Path(source).name)
    if not found:
        raise UsageError(
            f"there is no audio, .npy or .npz file to read in {', '.join(sources) or 'an empty list'}"
        )
    return found


def _within(folder: Path, output: Path) -> list[Path]:
    """Its recordings, or if it has none its arrays. Hidden files and earlier results are left out."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [n for n in folders if n[0] != "." and Path(parent, n).resolve() != output.resolve()]
        files += [Path(parent, name) for name in names if name[0] != "." and Path(parent, name).is_file()]
    recordings = [file for file in files if layout.kind_of(str(file)) in _RECORDINGS]
    return sorted(recordings or (file for file in files if layout.holds_arrays(str(file))))


def _targets(found: Mapping[str, Path], output: str, suffix: str) -> dict[str, Path]:
    """Checked before anything is written, so that no result replaces an input or another result."""
    targets = {source: Path(output, place.with_suffix(suffix)) for source, place in found.items()}
    inputs = {_identity(source): source for source in found}
    writers: dict[str, str] = {}
    for source, target in targets.items():
        if target.exists() and _identity(target) in inputs:
            raise UsageError(
                f"writing {target} would overwrite the input {inputs[_identity(target)]}; choose another folder"
            )
        # Some file systems do not tell upper case from lower.
        if (other := writers.setdefault(str(target).casefold(), source)) != source:
            raise UsageError(f"{other} and {source} would both be written to {target}; run them apart")
    return targets


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _as_finished(running: Collection[Future[None]]) -> Iterator[Future[None]]:
    """Like `as_completed`, but it waits in short spells, since on Windows Ctrl-C cannot end a wait."""
    finished, left = SimpleQueue[Future[None]](), len(running)
    for future in running:
        future.add_done_callback(finished.put)
    while left:
        with suppress(Empty):
            yield finished.get(timeout=0.1)
            left -= 1


def run_all(
    job: Job, found: Mapping[str, Path], output: str, suffix: str | None, jobs: int | None, notify: Notify,
    model: object,
) -> None:  # fmt: skip
    """A file that fails is reported and does not stop the others. At the end, any failure raises."""
    targets = _targets(found, output, f".{suffix.lstrip('.')}" if suffix else job.usual_suffix())
    stop, failures = Event(), 0
    job.program.stream()  # loads the native code once, before the threads would race to

    def write(source: str, target: Path) -> None:
        def notify_of_file(message: str) -> None:
            notify(message if source in message else f"{source}: {message}")

        with ExitStack() as files:
            reader = open_source(source, files, job.sample_rate, 1, job.pcm)
            target.parent.mkdir(parents=True, exist_ok=True)
            require_writable(target, model)
            job.write(reader, source, str(target), notify_of_file, stop)

    with ThreadPoolExecutor(jobs or _cores()) as pool:
        try:
            running = {pool.submit(write, *pair): pair[0] for pair in targets.items()}
            for done in tqdm(
                _as_finished(running), total=len(running), unit=" files", leave=False, disable=None
            ):
                try:
                    done.result()
                except (Error, OSError) as error:
                    failures += 1
                    notify(f"{running[done]} failed: {error}")
        finally:  # after Ctrl-C, the files under way are abandoned, and leave nothing behind
            stop.set()
            pool.shutdown(cancel_futures=True)
    if failures:
        raise UsageError(f"{failures} of {len(targets)} files failed; the others are in {output}")
