"""Dropouts of live audio beside a thread that holds the GIL: `python -m bench.live [--seconds 60]`.

Runs on a JACK server of its own. The model and an empty native callback take turns. The empty one runs
beside the thread too, which tells the loss of a core from the loss of the GIL.
"""

import argparse
import ctypes
import os
import threading
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np
from helpers.jack_server import DEVICE, RATE, jack_server

from bench import workloads
from pulsejit.audio import devices
from pulsejit.audio.callback import CONTINUE, LOST_SAMPLES, native
from pulsejit.audio.live import Live

ROUNDS = 4


@native
def count_dropouts(heard, played, frames, _, status, counters):
    if status & LOST_SAMPLES:
        counters[0] += 1
    for index in range(2 * frames):
        played[index] = 0
    return CONTINUE


@contextmanager
def holding_the_gil():
    """A thread that computes, and keeps the GIL for a tenth of a second at a time."""
    done = threading.Event()

    def hold():
        while not done.is_set():
            sum(range(10_000_000))

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def empty(seconds):
    dropouts = ctypes.c_int64()
    addresses = count_dropouts.address, ctypes.addressof(dropouts)
    stream = devices.open_duplex(devices.find(DEVICE), (1, 2), RATE, None, *addresses)
    time.sleep(seconds)
    stream.close()
    return dropouts.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nam_wavenet")
    parser.add_argument("--seconds", type=float, default=60, help="for each of the three")
    parser.add_argument("--period", type=int, default=128, help="the server's frames per cycle")
    arguments = parser.parse_args()
    program, seconds = workloads.compiled(workloads.named(arguments.model)), arguments.seconds / ROUNDS
    with jack_server(arguments.period) as variables:
        os.environ.update(variables)
        live, dropouts, loads = Live(program, DEVICE), Counter(), []
        try:
            for _ in range(ROUNDS):
                dropouts["an empty callback, alone"] += empty(seconds)
                with holding_the_gil():
                    dropouts["an empty callback, beside the thread"] += empty(seconds)
                    with live:
                        time.sleep(seconds)
                        loads.append(live.load)
                    dropouts[f"{arguments.model}, beside the thread"] += live.dropouts
        finally:
            devices.portaudio()._exit_handler()  # PortAudio must leave before its server does
    print(f"dropouts in {arguments.seconds:g} s, at {arguments.period} frames a cycle and {RATE} Hz")
    for contestant, count in dropouts.items():
        print(f"{count:6}  {contestant}")
    print(f"the model's load was {np.mean(loads):.1%}")


if __name__ == "__main__":
    main()
