"""`pulsejit run`: a file through a model."""

from argparse import Namespace

from pulsejit.audio.layout import PIPE
from pulsejit.audio.running import run
from pulsejit.cli.display import status
from pulsejit.cli.model import Model
from pulsejit.files import require_writable


def main(arguments: Namespace) -> None:
    if arguments.output != PIPE:
        require_writable(
            arguments.output, arguments.model, *(value for _, value in arguments.constants or ())
        )
    model = Model(arguments)
    raw = {"sample_rate": arguments.sample_rate, "channels": arguments.channels, "pcm": arguments.pcm}
    with status() as show:
        options = {"symbol": model.symbol, "lanes": model.lanes, "progress": show, **raw, **model.options}
        run(model.source, arguments.input, arguments.output, model.pulse, **options)
