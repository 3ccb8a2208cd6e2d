"""`pulsejit run`: files through a model."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from pulsejit.audio.layout import PIPE
from pulsejit.audio.running import run
from pulsejit.cli.display import status
from pulsejit.cli.model import Model
from pulsejit.errors import UsageError
from pulsejit.system.files import require_writable

_RECORDINGS = (".wav", ".flac", ".ogg", ".mp3")


def main(arguments: Namespace) -> None:
    if arguments.model.lower().endswith(_RECORDINGS):
        raise UsageError(
            f"{arguments.model} is audio, and the model comes first: pulsejit run MODEL IN -o OUT"
        )
    if arguments.output != PIPE and os.path.isfile(arguments.output):
        values = [value for _, value in (*(arguments.constants or ()), *(arguments.initial or ()))]
        require_writable(arguments.output, arguments.model, *values)
    model = Model(arguments)
    own = {name: getattr(arguments, name) for name in ("sample_rate", "channels", "pcm", "suffix", "jobs")}
    with _unwinding_on_termination(), status() as show:
        options = {"progress": show, **own, **model.compile_options()}
        run(model.source, arguments.input, arguments.output, model.pulse, **options)


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """SIGTERM exits by an exception, so that the unfinished output is removed."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
