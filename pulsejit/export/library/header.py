"""A library's header, in C99 that is also C++. Text from the model appears only in escaped strings."""

import math
from collections.abc import Iterator

import numpy as np

from pulsejit.artifact import abi
from pulsejit.artifact.artifact import Artifact, Port
from pulsejit.runtime import lengths
from pulsejit.runtime.adapter import latencies
from pulsejit.runtime.audio_ports import host_rates, is_audio

_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_MOST_INITIAL_ELEMENTS = 1024  # of a starting value that the header spells out

Macros = dict[str, str | int | float]

_OPENING = """\
/* A streaming model, exported by pulsejit. The code allocates nothing, takes no lock and leaves the
 * floating-point mode as it found it. Any number of states may run at once, each on one thread at a time.
 *
 * `inputs` and `outputs` hold one pointer per port, in order, to row-major arrays of the port's TYPE.
 * Cast the pointer where that is not float. SHAPE, ELEMENTS and FRAMES describe one pulse. AXIS is that
 * of time, or -1 for a port that does not stream. RATE is in frames per second, and 0 if unknown. DELAY
 * and LATENCY are in the port's own frames. A FINAL output is zero until the signal has ended. An input
 * with INDICES takes values in [-INDICES, INDICES), and one with MAX_FRAMES takes that many frames at most;
 * more sets the status.
 *
 * An input that does not stream is a knob. Pass NULL for it to keep its value, which a reset makes its
 * starting value, or zero if it has none. INITIAL spells out a starting value that is short and finite.
 */
#ifndef {NAME}_PULSEJIT_H
#define {NAME}_PULSEJIT_H

#include <stddef.h>
#include <stdint.h>

{macros}

#ifdef __cplusplus
extern "C" {{
#endif

/* 1 if this processor can run the library, and 0 if the other functions would crash on it. It runs on any
 * processor. It gives -1 where it cannot tell: for a named ARM processor, on some systems. */
int {name}_supported(void);

/* The caller owns the state: this many bytes, aligned to {NAME}_STATE_ALIGNMENT. It may be copied. */
size_t {name}_state_size(void);

/* Start a signal. The state may be uninitialised; this touches every page of it and of the weights. */
void {name}_reset(void *state);

/* One pulse in and one out, DELAY frames late. Frames that are not real are zero. */
void {name}_step(void *state, const float *const *inputs, float *const *outputs);

/* {NAME}_OK, or the first fault since the reset: {NAME}_BAD_INDEX if an index lay outside its table, and
 * {NAME}_TOO_LONG if the signal went past MAX_FRAMES. From then on calls stay safe, but do not give the model's
 * output. Check it after each call if {NAME}_CAN_FAULT. The text is static, and empty if all is well. */
int {name}_status(const void *state);
const char *{name}_status_text(const void *state);
"""

_PROCESS = """
/* A block of any length in, and one that lasts as long out, LATENCY frames late. `frames` counts those
 * of the first streamed input. Arrays have the port's SHAPE but for the time axis. Inputs that do not
 * stream are read whole, and such outputs are not written. Returns 0, or -1 with nothing done if `frames`
 * is not a multiple of {NAME}_BLOCK_MULTIPLE. Use one of step, process and process_fixed per signal.
 * An input sample or a knob that is NaN or infinite is taken as zero, which step does not do.
 * An output that is slower than the input gets the frames that fall due, so a block may have none: after n
 * frames in all, it has had n * its FRAMES / the input's FRAMES, rounded down. */
int {name}_process(void *state, const float *const *inputs, float *const *outputs, size_t frames);

/* The same with less latency, for a host that passes the same `frames` in every call. */
int {name}_process_fixed(void *state, const float *const *inputs, float *const *outputs, size_t frames);

/* How many samples were taken as zero since the reset. */
int64_t {name}_replaced_samples(const void *state);

/* The latency of {name}_process_fixed on one output, in its frames or in milliseconds; -1 if it has none. */
int64_t {name}_fixed_latency(size_t output, size_t frames);
double {name}_fixed_latency_ms(size_t output, size_t frames);

/* An adapter does the same at the host's sample rate: any whole number of Hz from {NAME}_LOWEST_RATE to
 * {NAME}_HIGHEST_RATE. It resamples every port that is AUDIO, unless all have that rate or the model has none.
 * The caller owns its memory: this many bytes, aligned as a state, or 0 for a rate outside the range. It may
 * be copied. It begins with a state, so status and replaced_samples take it too. */
size_t {name}_adapter_size(int32_t rate);

/* Design the filters in uninitialised memory, and reset. This takes milliseconds, so keep it off the audio
 * thread. `block` is 0, or a number that divides every block, which shortens the latency where nothing is
 * resampled. Returns 0, or -1 with nothing done for a bad rate or block. */
int {name}_adapter_init(void *adapter, int32_t rate, int32_t block);

/* Start a signal, as reset does. The filters stay. */
void {name}_adapter_reset(void *adapter);

/* As process, with `frames` at the host's rate. An output may be the same array as an input of its shape, or
 * NULL to discard it. Returns 0, or -1 with nothing done for a number of frames that it cannot take. */
int {name}_adapter_process(void *adapter, const float *const *inputs, float *const *outputs, int32_t frames);

/* An output's exact latency: in the host's frames if it is AUDIO, else in its own. -1 if it has none. */
int32_t {name}_adapter_latency(const void *adapter, int32_t output);

/* How many frames the next block writes to an output, if it has `frames`. For AUDIO that is resampled, or
 * that keeps pace with the input, they are the same. -1 for an output that does not stream. */
int32_t {name}_adapter_frames(const void *adapter, int32_t output, int32_t frames);
"""

_END = """
/* End the signal, before any frame past its end goes in. `input_frames` gives each streamed input's total,
 * in port order, and `output_frames` receives each output's. Returns how many more steps bring everything
 * out: feed them what is left of the signal, then zeros. After the last, FINAL outputs have their values.
 * Returns -1 with nothing done if the signal has ended already, if more frames than these have been
 * stepped, or if the model does not take this length. A signal that is merely too short to give a frame
 * ends with totals of 0, and may need no step. A host that uses process feeds zeros instead, until each
 * output has given its latency and then its total. */
int64_t {name}_end(void *state, const int64_t *input_frames, int64_t *output_frames);
"""

_CLOSING = """
#ifdef __cplusplus
}}
#endif

#endif
"""


def _string(text: str) -> str:
    """A literal of the text's UTF-8, without a character that could start an escape, trigraph or comment."""
    encoded = text.encode(errors="replace")
    plain = (
        chr(byte) if bytes([byte]).isalnum() or byte in b" _-.:" else f"\\{byte:03o}" for byte in encoded
    )
    return '"' + "".join(plain) + '"'


def _port(artifact: Artifact, port: Port) -> Macros:
    return {
        "NAME": _string(port.name),
        "TYPE": _C_TYPES.get(port.dtype.name, f"{port.dtype.name}_t"),
        "DTYPE": _string(port.dtype.name),
        "RANK": len(port.shape),
        "SHAPE": "{" + ", ".join(map(str, port.shape or (1,))) + "}",  # C99 has no empty initialiser
        "ELEMENTS": math.prod(port.shape),
        "AXIS": "(-1)" if port.axis is None else port.axis,
        "FRAMES": port.frames,
        "RATE": float(port.rate or 0),
        "AUDIO": int(is_audio(artifact, port)),
    }


def _blocks(artifact: Artifact) -> Macros:
    """For a model with a streamed input."""
    rates = host_rates(artifact)
    return {
        "RATE": float(artifact.streamed[0].rate or 0),
        "BLOCK_MULTIPLE": artifact.tick_frames,
        "LOWEST_RATE": rates.start,
        "HIGHEST_RATE": rates.stop - 1,
    }


def _latency(port: Port, frames: int) -> Macros:
    return {"LATENCY": frames, **({"LATENCY_MS": float(1000 * frames / port.rate)} if port.rate else {})}


def _initial(artifact: Artifact, port: Port) -> Macros:
    """As an initialiser, where C can spell it."""
    values = artifact.initial_value(port).ravel() if port.has_initial else np.empty(0)
    if not 0 < values.size <= _MOST_INITIAL_ELEMENTS or not np.isfinite(values).all():
        return {}
    numbers = values.tolist() if values.dtype.kind == "f" else map(int, values)
    return {"INITIAL": "{" + ", ".join(map(repr, numbers)) + "}"}


def _groups(artifact: Artifact) -> Iterator[tuple[str, Macros]]:
    """The macros, by their common prefix."""
    tick, longest = artifact.tick_frames, lengths.longest(artifact)
    late = latencies(artifact, 1) if tick else [0] * len(artifact.outputs)
    waits = [
        _latency(port, frames) if tick and port.frames else {} for port, frames in zip(artifact.outputs, late)
    ]
    yield "", {
        "TARGET": _string(artifact.machine.triple),
        "CPU": _string(artifact.machine.cpu),
        "STATE_SIZE": artifact.state_bytes,
        "STATE_ALIGNMENT": abi.ALIGNMENT,
        "INPUTS": len(artifact.inputs),
        "OUTPUTS": len(artifact.outputs),
        "PULSE": artifact.pulse,
        "OK": abi.OK,
        "BAD_INDEX": abi.BAD_INDEX,
        "TOO_LONG": abi.TOO_LONG,
        "CAN_FAULT": int(bool(artifact.index_checks or longest)),
        **(_blocks(artifact) if tick else {}),
        **next(filter(None, waits), {}),
    }  # fmt: skip
    for index, port in enumerate(artifact.inputs):
        indices: Macros = {"INDICES": port.indices} if port.indices else {}
        limit: Macros = {"MAX_FRAMES": port.total_frames(longest[0])} if longest and port.frames else {}
        yield f"INPUT{index}_", _port(artifact, port) | indices | limit | _initial(artifact, port)
    for index, port in enumerate(artifact.outputs):
        timing: Macros = {"DELAY": port.delay, "FINAL": int(port.final), **waits[index]}
        yield f"OUTPUT{index}_", _port(artifact, port) | timing


def header(artifact: Artifact, name: str) -> str:
    macros = "\n\n".join(
        "\n".join(f"#define {name.upper()}_{prefix}{key} {value}" for key, value in group.items())
        for prefix, group in _groups(artifact)
    )
    parts = (
        _OPENING,
        _PROCESS if artifact.tick_frames else "",
        _END if lengths.can_end(artifact) else "",
        _CLOSING,
    )
    return "".join(parts).format(name=name, NAME=name.upper(), macros=macros)
