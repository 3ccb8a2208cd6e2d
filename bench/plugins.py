"""What a plug-in costs above the bare step, at the model's own rate and in blocks of one pulse.

`python -m bench.plugins [MODEL ...]`. A native loop makes the calls, so Python's own cost is in neither figure.
"""

import argparse
import ctypes as c
import tempfile
from pathlib import Path

import numba
import numpy as np
from helpers.models import noise
from helpers.plugin_hosts import Ladspa, Vst3, block_of
from helpers.support import SHARED

import pulsejit
from bench import timing
from pulsejit.artifact.machine import host_triple
from pulsejit.audio.sizing import pulse_near
from pulsejit.runtime.audio_ports import audio_ports

_MODELS = (
    "nam/lstm.nam",
    "nam/wavenet_a1.nam",
    "nam/wavenet_a2.nam",
    "trained/gtcrn.onnx",
    "published/DeepFilterNet3_onnx.tar.gz",
)
_CALLS, _TARGET = 32, 0.05
_Function = c.CFUNCTYPE(None, c.c_int64, c.c_int64, c.c_int64)


@numba.njit
def _repeat(function, first, second, third):
    for _ in range(_CALLS):
        function(first, second, third)


def _repeated(function, *arguments):
    """A call of a C function, many times over. One that takes two arguments ignores the third."""
    native = c.cast(function, _Function)
    return lambda: _repeat(native, *[*arguments, 0][:3])


def _bare_step(path, program, source, sink, heard, played, keep):
    """The C library's, which is the same code on the same processor. It takes the pulse and gives the result."""
    program.export(path)
    library = c.CDLL(str(path))
    memory = np.zeros(program.artifact.state_bytes + 64, "u1")
    state = memory.ctypes.data + -memory.ctypes.data % 64
    library.bare_reset(c.c_void_p(state))
    results = [played if port == sink else np.zeros(port.shape, port.dtype) for port in program.outputs]
    inputs = np.array([heard.ctypes.data if port == source else 0 for port in program.inputs])
    outputs = np.array([result.ctypes.data for result in results])
    keep += [memory, results, inputs, outputs]
    return _repeated(library.bare_step, state, inputs.ctypes.data, outputs.ctypes.data)


def measure(model, folder, seconds):
    """The pulse, and the microseconds of a bare step, of a LADSPA block and of a VST3 block."""
    pulse = pulse_near(64, model, front_end=True)
    program = pulsejit.compile(model, pulse, front_end=True, target=host_triple())
    source, sink = audio_ports(program.artifact)
    heard, played, keep = 0.1 * noise(1, source.frames), np.zeros((1, source.frames), "f"), []
    program.export(folder / "plugin.so", format="ladspa")
    program.export(folder / "plugin.vst3")
    ladspa, vst3 = Ladspa(folder / "plugin.so", int(source.rate)), Vst3(folder / "plugin.vst3", source.rate)
    for port, audio in zip(ladspa.inputs + ladspa.outputs, (heard, played)):
        ladspa.descriptor.connect_port(ladspa.handle, port, audio.ctypes.data)
    block, process = block_of(heard, played), c.cast(vst3.processor, c.POINTER(c.POINTER(c.c_void_p)))[0][9]
    calls = {
        "step": _bare_step(folder / "bare.so", program, source, sink, heard, played, keep),
        "ladspa": _repeated(ladspa.descriptor.run, ladspa.handle, source.frames),
        "vst3": _repeated(process, vst3.processor, c.addressof(block.contents)),
    }
    return source.frames, *(time / _CALLS for time in timing.medians(calls, seconds=seconds).values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="by default some shared amps and denoisers")
    parser.add_argument("--seconds", type=float, default=1, help="of running, for each")
    options = parser.parse_args()
    print(f"On {timing.cpu()}\n")
    print(f"| model | pulse | bare step, µs | LADSPA | VST3 | under {_TARGET:.0%} |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    for model in options.models or [SHARED / "models" / name for name in _MODELS]:
        with tempfile.TemporaryDirectory() as folder:
            pulse, step, *plugins = measure(model, Path(folder), options.seconds)
        costs = [time / step - 1 for time in plugins]
        cells = " | ".join(f"{cost:+.1%}" for cost in costs)
        verdict = "met" if max(costs) < _TARGET else "MISSED"
        print(f"| {model.name} | {pulse} | {step:.2f} | {cells} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
