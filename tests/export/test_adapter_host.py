"""A C host that runs a library at its own sample rate, with 64-bit and with 32-bit pointers."""

import numpy as np
import pytest
from helpers.c_hosts import build, needs_aarch64, needs_armv7, needs_cc, run
from helpers.embedded_models import amp
from helpers.support import assert_close

import pulsejit

# Filters 3,000 frames in place, in blocks that grow. Writes the latency, then the audio.
_HOST = """
#include <stdio.h>
#include <stdlib.h>
#include "amp.h"

int main(void) {
    static float samples[3000];
    void *adapter = aligned_alloc(AMP_STATE_ALIGNMENT, amp_adapter_size(RATE));
    if (amp_adapter_init(adapter, RATE, 0) || !fread(samples, sizeof samples, 1, stdin)) return 1;
    for (int32_t done = 0, frames = 0; done < 3000; done += frames) {
        frames = 3 * frames + 1 < 3000 - done ? 3 * frames + 1 : 3000 - done;
        const float *inputs[] = {samples + done, NULL};
        float *outputs[] = {NULL, samples + done};
        if (amp_adapter_process(adapter, inputs, outputs, frames)) return 2;
    }
    float latency = (float)amp_adapter_latency(adapter, 1);
    fwrite(&latency, sizeof latency, 1, stdout);
    fwrite(samples, sizeof samples, 1, stdout);
    return amp_status(adapter);
}
"""


@pytest.fixture(scope="module")
def program():
    """Two ports on each side, so that a wrong pointer width shows."""
    g = pulsejit.Graph()
    (y,) = g.call(amp(), g.input("x", (1, 1, "T")) * g.input("gain", (), initial=0.5))
    g.output("level", g.pool("max", y, [16], strides=16))
    g.output("y", y)
    return pulsejit.compile(g, 16, rate=48000)


@pytest.mark.parametrize(
    ("target", "rate"),
    [
        pytest.param(None, 44100, marks=needs_cc),
        pytest.param("aarch64-linux-gnu", 44100, marks=needs_aarch64),
        pytest.param("armv7-linux-gnueabihf", 44101, marks=needs_armv7),
    ],
)
def test_a_host_gets_what_pythons_adapter_gives(program, target, rate, tmp_path):
    program.export(tmp_path / "amp.o", target=target)
    processor = {"arm": target == "aarch64-linux-gnu", "armv7": target == "armv7-linux-gnueabihf"}
    host = build(tmp_path, _HOST.replace("RATE", str(rate)), "amp.o", **processor)
    x, adapter = (
        np.random.default_rng(0).standard_normal((1, 1, 3000), np.float32),
        program.adapter(rate=rate),
    )
    written = np.frombuffer(run(*host, stdin=x.tobytes()), np.float32)
    assert written[0] == adapter.latencies[1]
    assert_close([written[1:]], [adapter.process(x)[1].ravel()])
