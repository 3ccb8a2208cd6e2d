"""`pulsejit live`: from microphone to speaker, showing load and dropouts."""

import math
import sys
import time
from argparse import Namespace
from contextlib import suppress

from pulsejit.audio.live import Live
from pulsejit.cli.display import status
from pulsejit.cli.model import Model
from pulsejit.errors import Error

_REFRESH_SECONDS = 0.2


def main(arguments: Namespace) -> None:
    model = Model(arguments)
    model.fit_to_audio(arguments.block)
    program = model.compile()
    chosen = arguments.device or [None]
    device = chosen[0] if len(chosen) == 1 else chosen
    live = Live(program, device, arguments.block, arguments.sample_rate)
    for name in live.unset_knobs:
        print(f"pulsejit: input {name!r} stays at zero; set it with --initial {name}=VALUE", file=sys.stderr)
    with live:
        setting = f"pulse {program.pulse} and {live.rate:g} Hz"
        print(f"live at {setting}, latency {live.latency_ms:.1f} ms; Ctrl-C stops", flush=True)
        peak = _watch(live, arguments.seconds or math.inf)
        print(f"peak load {peak:.1%}, dropouts {live.dropouts}", flush=True)
        if live.replaced_samples:
            print(
                f"pulsejit: {live.replaced_samples} input samples were not finite, and became zero",
                file=sys.stderr,
            )
        if not live.active and not live.fault:
            raise Error("the audio device stopped; check that it is still connected")


def _watch(live: Live, seconds: float) -> float:
    """Show the load until the time is up, Ctrl-C, or the device's end. Returns its peak."""
    deadline, peak = time.monotonic() + seconds, 0.0
    with status() as show, suppress(KeyboardInterrupt):
        while live.active and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _REFRESH_SECONDS))
            peak = max(peak, live.load)
            show(f"load {live.load:.1%}  dropouts {live.dropouts}")
    return peak
