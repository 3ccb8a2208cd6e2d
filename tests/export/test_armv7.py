"""Libraries for 32-bit ARM with NEON, under qemu."""

import numpy as np
import pytest
from helpers.c_hosts import build, hosted, needs_armv7, run
from helpers.embedded_models import amp, many_ports, signals_for
from helpers.random_graphs import random_graph
from helpers.support import assert_close, assert_law

import pulsejit

pytestmark = needs_armv7

_ADAPTED = """
#include <stdio.h>
#include <stdlib.h>
#include "amp.h"

int main(void) {
    float block[101], *blocks[] = {block};
    void *adapter = aligned_alloc(64, amp_adapter_size(44100));
    unsigned mode = __builtin_arm_get_fpscr();
    size_t frames;
    if (amp_supported() != 1) return 3;
    if (amp_adapter_init(adapter, 44100, 0)) return 1;
    while ((frames = fread(block, sizeof *block, 101, stdin))) {
        amp_adapter_process(adapter, (const float *const *)blocks, blocks, frames);
        fwrite(block, sizeof *block, frames, stdout);
    }
    return (mode ^ __builtin_arm_get_fpscr()) & 1 << 24 ? 2 : 0;  /* flush-to-zero must be as it was */
}
"""


@pytest.mark.parametrize(
    ("seed", "library"), [(2, "model.so"), (7, "model.o"), (11, "model.so"), (17, "model.o")]
)
def test_random_graphs(seed, library, tmp_path):
    graph, _ = random_graph(seed)
    program = pulsejit.compile(
        graph, graph.transform("pulse").schedule.pulse * (1 + seed % 5), target="armv7"
    )
    signals = signals_for(program, 151)
    assert_law(hosted(program, signals, tmp_path, library), graph.run(*signals))


def test_ports_of_several_rates_and_types(tmp_path):
    graph = many_ports()
    program = pulsejit.compile(graph, 4, target="arm-linux-gnueabihf", cpu="cortex-a7")
    signals = signals_for(program, 37)
    assert_close(hosted(program, signals, tmp_path), graph.run(*signals))


def test_an_adapter_equals_this_machines(tmp_path):
    program = pulsejit.compile(amp(), 16, rate=16000, settle=100)
    program.export(tmp_path / "amp.so", target="armv7")
    (x,) = signals_for(program, 1000)
    qemu, *host = build(tmp_path, _ADAPTED, "amp.so", armv7=True)
    y = np.frombuffer(run(qemu, "-cpu", "cortex-a9", *host, stdin=x.tobytes()), np.float32)
    assert_close([y.reshape(x.shape)], program.adapter(rate=44100).process(x))
