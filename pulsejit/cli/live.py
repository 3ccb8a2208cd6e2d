"""`pulsejit live`: from microphone to speaker, showing load and dropouts."""

import math
import time
from argparse import Namespace
from contextlib import suppress

from pulsejit.audio.live import Live
from pulsejit.audio.sizing import pulse_near
from pulsejit.cli.display import status
from pulsejit.cli.model import Model
from pulsejit.errors import Error

_USUAL_BLOCK = 64
_REFRESH_SECONDS = 0.2


def main(arguments: Namespace) -> None:
    model = Model(arguments)
    if model.pulse is None:
        model.pulse = pulse_near(arguments.block or _USUAL_BLOCK, model.source, model.symbol, **model.options)
    program = model.compile()
    with Live(program, device=arguments.device, block=arguments.block) as live:
        print(f"live at pulse {program.pulse}, latency {live.latency_ms:.1f} ms; Ctrl-C stops", flush=True)
        deadline, peak = time.monotonic() + (arguments.seconds or math.inf), 0.0
        with status() as show, suppress(KeyboardInterrupt):
            while live.active and (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, _REFRESH_SECONDS))
                peak = max(peak, live.load)
                show(f"load {live.load:.1%}  dropouts {live.dropouts}")
        print(f"peak load {peak:.1%}, dropouts {live.dropouts}")
        if not live.active:
            raise Error("the audio device stopped; check that it is still connected")
