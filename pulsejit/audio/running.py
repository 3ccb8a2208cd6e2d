"""`run`: streaming files through a model, in constant memory."""

import numbers
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from tqdm import tqdm

from pulsejit import api
from pulsejit.audio import batches, layout, sizing
from pulsejit.audio.passage import Notify
from pulsejit.audio.sources import open_source
from pulsejit.audio.writing import Job, format_of
from pulsejit.compiler.options import count, require_rate
from pulsejit.errors import UsageError
from pulsejit.inference.options import Options, assuming
from pulsejit.program import Program
from pulsejit.system.files import require_writable

FileName = str | os.PathLike[str]
_COMPILER_OPTIONS = ("lanes", "snr", "sample", "cpu", "target", "width", "profile", "progress")
_MOST_JOBS = 1024


def _to_stderr(message: str) -> None:
    if sys.stderr:
        tqdm.write(f"pulsejit: {message}", sys.stderr)


def run(
    model: object, source: FileName | Sequence[FileName], output: FileName, pulse: int | None = None, *,
    sample_rate: float | None = None, channels: int = 1, pcm: str = "f32", suffix: str | None = None,
    jobs: int | None = None, notify: Notify = _to_stderr, **options: object,
) -> None:  # fmt: skip
    """Write the model's whole-signal output for `source` to `output`, which appears only once complete.

    `model` is a `Program`, or what `compile` takes, with its `pulse` and `options`. Either file is audio, .npy,
    .npz, or "-" for raw PCM of `pcm` samples; the output may also be .csv. `channels` counts those piped in, and
    `sample_rate` is for audio that has no other rate. `notify` is called with a message for every assumption, and
    for every change to the samples.

    `source` may be a folder or a list. `output` is then a folder, in which each file keeps its name but ends in
    `suffix`. `jobs` of them run at once; by default, one on each core.

    Example:

        audio.run("DeepFilterNet3_onnx.tar.gz", "noisy.wav", "clean.wav")
    """
    names = source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    for name in (*names, output):
        if not isinstance(name, str | os.PathLike) or "\0" in str(name):
            raise UsageError(f"run takes paths, not {name!r}")
    sources, output = [os.fspath(name) for name in names], os.fspath(output)
    if pcm not in layout.PCM or not isinstance(channels, numbers.Integral) or channels < 1:
        raise UsageError(
            f"raw PCM has one or more channels of {', '.join(layout.PCM)}, not {channels} of {pcm}"
        )
    require_rate("sample_rate", sample_rate)
    jobs = count("jobs", jobs, _MOST_JOBS)

    def job_for(files: Sequence[str]) -> Job:
        is_audio = not any(map(layout.holds_arrays, files))
        program = _program(model, pulse, options, is_audio, notify)
        if not program.artifact.streamed:
            raise UsageError("no input has a time axis to feed a file along; name it with axes=")
        return Job(program, bool(options.get("axes") or program.assumed.get("axes")), sample_rate, pcm)

    into_folder = output.endswith(("/", os.sep)) or (os.path.isdir(output) and not layout.kind_of(output))
    if len(sources) != 1 or os.path.isdir(sources[0]) or suffix is not None or into_folder:
        found = batches.listed(sources, output, suffix)
        batches.run_all(job_for([*found]), found, output, suffix, jobs, notify, model)
        return
    format_of(output)
    for name, pipe, role in ((sources[0], sys.stdin, "input"), (output, sys.stdout, "output")):
        if name == layout.PIPE and pipe is None:
            raise UsageError(f"standard {role} is closed; name a file in place of -")
    if output != layout.PIPE:
        require_writable(output, sources[0], model)
    with ExitStack() as files:  # opened first, so that a bad file is reported before a long compile
        reader = open_source(sources[0], files, sample_rate, channels, pcm)
        job_for(sources).write(reader, sources[0], output, notify)


def _program(model: object, pulse: int | None, options: Options, is_audio: bool, notify: Notify) -> Program:
    if isinstance(model, Program):
        if pulse not in (None, model.pulse):
            raise UsageError(f"the program is compiled for a pulse of {model.pulse}; leave out pulse=")
        # Only axes= still acts: it has the last call cropped.
        if given := [name for name, value in options.items() if value is not None and name != "axes"]:
            raise UsageError(f"the program is compiled already, so {given[0]}= can have no effect")
        return model
    if is_audio and options.get("front_end") is None:
        options = {**options, "front_end": True}
    if pulse is None:
        options.get("progress", lambda stage: None)("choosing a pulse")
        loading = {name: value for name, value in options.items() if name not in _COMPILER_OPTIONS}
        pulse = sizing.fast_pulse(model, **loading)
    program = api.compile(model, pulse, **options)
    if program.assumed:
        notify(assuming(program.assumed))
    return program
