"""Building and running C hosts for exported libraries, here, under qemu or under wine."""

import os
import platform
import shutil
import subprocess

import numpy as np
import pytest

STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
needs_cc = pytest.mark.skipif(
    not shutil.which("cc") or platform.system() != "Linux", reason="needs Linux and a C compiler"
)
needs_aarch64 = pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)
needs_armv7 = pytest.mark.skipif(
    not (shutil.which("arm-linux-gnueabihf-gcc") and shutil.which("qemu-arm")),
    reason="needs Debian's gcc-arm-linux-gnueabihf, libc6-dev-armhf-cross and qemu-user",
)
needs_wine = pytest.mark.skipif(
    not (shutil.which("x86_64-w64-mingw32-gcc") and shutil.which("wine") and "WINEPREFIX" in os.environ),
    reason="needs Debian's gcc-mingw-w64-x86-64-win32 and wine, and the prefix that .ci/windows makes",
)


def run(*command, stdin=b"", cwd=None):
    result = subprocess.run([*map(str, command)], input=stdin, capture_output=True, cwd=cwd, timeout=120)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def build(folder, source, *libraries, arm=False, armv7=False):
    """The command that runs a host, from its C source. `arm` is for aarch64."""
    (folder / "host.c").write_text(source)
    if libraries and libraries[0].endswith(".dll"):
        import_libraries = (name.removesuffix(".dll") + ".lib" for name in libraries)
        run("x86_64-w64-mingw32-gcc", *STRICT, "host.c", *import_libraries, "-o", "host.exe", cwd=folder)
        return ["wine", folder / "host.exe"]
    system, qemu = ("arm-linux-gnueabihf", "qemu-arm") if armv7 else ("aarch64-linux-gnu", "qemu-aarch64")
    run(
        f"{system}-gcc" if arm or armv7 else "cc",
        *STRICT,
        folder / "host.c",
        *(folder / name for name in libraries),
        "-Wl,-rpath,$ORIGIN",
        "-lm",
        "-o",
        folder / "host",
    )
    return [*([qemu, "-L", f"/usr/{system}"] if arm or armv7 else []), folder / "host"]


# Reads the totals, the number of whole pulses, and the pulses. Writes the pulses, then the totals.
_ANY_MODEL = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#define aligned_alloc(alignment, size) _aligned_malloc(size, alignment)
#endif
#include "model.h"

static const size_t takes[] = {TAKES}, gives[] = {GIVES};
static float *inputs[MODEL_INPUTS], *outputs[MODEL_OUTPUTS];

static void advance(void *state) {
    for (int i = 0; i < MODEL_INPUTS; i++)
        if (fread(inputs[i], 1, takes[i], stdin) != takes[i]) memset(inputs[i], 0, takes[i]);
    model_step(state, (const float *const *)inputs, outputs);
    for (int i = 0; i < MODEL_OUTPUTS; i++) fwrite(outputs[i], 1, gives[i], stdout);
}

int main(void) {
    int64_t totals[MODEL_INPUTS], lengths[MODEL_OUTPUTS], steps;
    void *state = aligned_alloc(MODEL_STATE_ALIGNMENT, (model_state_size() + 63) / 64 * 64);
#ifdef _WIN32
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#endif
    for (int i = 0; i < MODEL_INPUTS; i++) inputs[i] = malloc(takes[i]);
    for (int i = 0; i < MODEL_OUTPUTS; i++) outputs[i] = malloc(gives[i]);
    if (!fread(totals, sizeof totals, 1, stdin) || !fread(&steps, sizeof steps, 1, stdin)) return 1;
    memset(state, 0xFF, model_state_size());
    model_reset(state);
    while (steps--) advance(state);
    if ((steps = model_end(state, totals, lengths)) < 0) return 2;
    while (steps--) advance(state);
    fwrite(lengths, sizeof lengths, 1, stdout);
    return 0;
}
"""


def hosted(program, signals, folder, library="model.so", **machine):
    """The whole-signal outputs, as a C host gets them from the exported library."""
    program.export(folder / library, **machine)
    source = _ANY_MODEL
    for marker, side, ports in (("TAKES", "INPUT", program.inputs), ("GIVES", "OUTPUT", program.outputs)):
        sizes = (f"MODEL_{side}{i}_ELEMENTS * sizeof(MODEL_{side}{i}_TYPE)" for i in range(len(ports)))
        source = source.replace(marker, ", ".join(sizes))
    arm = (
        "aarch64" in machine.get("target", program.artifact.machine.triple)
        and platform.machine() != "aarch64"
    )

    totals = [signal.shape[port.axis] if port.frames else 0 for port, signal in zip(program.inputs, signals)]
    whole = min(total // port.frames for port, total in zip(program.inputs, totals) if port.frames)
    sent = [np.array([*totals, whole], np.int64)]
    for step in range(whole + 2 + max(port.delay // port.frames for port in program.outputs if port.frames)):
        for port, signal, total in zip(program.inputs, signals, totals):
            index = np.arange(step * port.frames, (step + 1) * port.frames)
            sent.append(signal.take(index % total, port.axis) if port.frames else signal)  # junk past the end
    host = build(folder, source, library, arm=arm, armv7=program.artifact.machine.armv7)
    received = run(*host, stdin=b"".join(a.tobytes() for a in sent))

    cut = len(received) - 8 * len(program.outputs)
    record = np.dtype([(f"output{i}", port.dtype, port.shape) for i, port in enumerate(program.outputs)])
    steps, lengths = np.frombuffer(received[:cut], record), np.frombuffer(received[cut:], np.int64)
    return [
        np.concatenate(steps[name], port.axis).take(np.arange(length) + port.delay, port.axis)
        if port.frames
        else steps[name][-1]
        for name, port, length in zip(record.names, program.outputs, lengths)
    ]
