"""The C library: real hosts get what a stream gives, on this machine and on others."""

import contextlib
import ctypes
import platform
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers.c_hosts import STRICT, build, hosted, needs_aarch64, needs_cc, run
from helpers.embedded_models import amp, looked_up, many_ports, signals_for, table_limited, with_knobs
from helpers.random_graphs import random_graph
from helpers.support import assert_law, needs_shared, shared_models, streamed

import pulsejit
from pulsejit import Graph, UsageError
from pulsejit.artifact import abi
from pulsejit.runtime import states

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "host.c"
ARM = {"target": "aarch64-linux-gnu"}


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16, rate=48000, cpu="native")


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


class Loaded:
    """An exported library and one state, through ctypes."""

    def __init__(self, program, folder):
        program.export(folder / "m.so", cpu="native")
        self.program, self.library = program, ctypes.CDLL(str(folder / "m.so"))
        self.state = states.allocate(self.call("state_size"))
        self.call("reset", self.state)

    def call(self, name, *arguments, result=ctypes.c_int64):
        def converted(value):
            if isinstance(value, list):
                return (ctypes.c_void_p * len(value))(*(None if a is None else a.ctypes.data for a in value))
            return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_void_p(value.ctypes.data)

        function = getattr(self.library, f"m_{name}")
        function.restype = result
        return function(*map(converted, arguments))

    def process(self, name, arrays, frames, outputs):
        return self.call(name, self.state, list(arrays), outputs, frames, result=ctypes.c_int)

    def status(self):
        text = self.call("status_text", self.state, result=ctypes.c_char_p)
        return self.call("status", self.state, result=ctypes.c_int), text.decode()

    def end(self, *totals):
        return self.call("end", self.state, np.array(totals), np.zeros(len(self.program.outputs), np.int64))


@needs_cc
@pytest.mark.parametrize(("library", "settle"), [("amp.so", None), ("amp.o", None), ("amp.so", 100)])
def test_the_example_host_equals_a_plain_stream(library, settle, tmp_path):
    program = pulsejit.compile(amp(), 16, settle=settle)
    program.export(tmp_path / library, cpu="native")
    host = build(tmp_path, EXAMPLE.read_text(), library)
    for length in (0, 1, 15, 16, 17, 1000):
        (x,) = signals_for(program, length)
        y = np.frombuffer(run(*host, stdin=x.tobytes()), np.float32)
        assert_same([y.reshape(1, 1, -1)], streamed(program, [x]))


@needs_cc
@needs_shared
def test_a_trained_model_in_a_host(tmp_path):
    (entry,) = [entry for entry in shared_models() if entry["name"] == "nam_wavenet"]
    program = pulsejit.compile(entry["path"], entry["pulse"])
    signals = signals_for(program, 5000)
    assert_same(hosted(program, signals, tmp_path, cpu="native"), streamed(program, signals))


@needs_cc
@pytest.mark.parametrize("lanes", [None, 4])
def test_static_integer_and_final_ports(lanes, tmp_path):
    program = pulsejit.compile(many_ports(), 4, lanes=lanes)
    signals = signals_for(program, 23)
    assert_same(hosted(program, signals, tmp_path, cpu="native"), streamed(program, signals))


@needs_cc
@pytest.mark.parametrize("block", [None, 1, 6, 16, 40])
def test_process_equals_the_adapter(program, block, tmp_path):
    loaded, adapter, rng = Loaded(program, tmp_path), program.adapter(block), np.random.default_rng(0)
    for frames in [block] * 40 if block else rng.integers(0, 50, 40).tolist():
        x, y = rng.standard_normal((2, 1, 1, frames), np.float32)
        assert loaded.process("process_fixed" if block else "process", [x], frames, [y]) == 0
        assert_same([y], adapter.process(x))
    assert loaded.call("fixed_latency", 0, block or 1) == adapter.latency
    assert loaded.call("fixed_latency_ms", 0, block or 1, result=ctypes.c_double) == adapter.latency_ms
    assert loaded.call("fixed_latency", 1, 16) == loaded.call("fixed_latency", 0, 0) == -1


@needs_cc
def test_an_adapter_equals_pythons_at_any_rate_in_place_and_after_a_copy(program, tmp_path):
    loaded, rng = Loaded(program, tmp_path), np.random.default_rng(0)
    call = partial(loaded.call, result=ctypes.c_int32)
    for rate, block in ((48000, 0), (48000, 8), (44100, 8), (8000, 0), (96001, 0)):
        adapter, loaded.state = (
            program.adapter(block or None, rate=rate),
            states.allocate(call("adapter_size", rate)),
        )
        loaded.state[:] = 0xFF
        assert call("adapter_init", loaded.state, rate, block) == 0
        assert [call("adapter_latency", loaded.state, output) for output in (0, 1, -1)] == [
            adapter.latency,
            -1,
            -1,
        ]
        for turn, frames in enumerate(((block or 1) * rng.integers(0, 400, 12)).tolist()):
            x = rng.standard_normal((1, 1, frames), np.float32)
            expected, discarded = adapter.process(x), turn == 2
            assert call("adapter_frames", loaded.state, 0, frames) == frames
            assert loaded.process("adapter_process", [x], frames, [None if discarded else x]) == 0
            assert_same(expected if discarded else [x], expected)
            if turn == 5:
                original, loaded.state = loaded.state, states.allocate(len(loaded.state))
                loaded.state[:], original[:] = original, 0xFF
            if turn == 8:
                call("adapter_reset", loaded.state)
                adapter.reset()


@needs_cc
def test_an_adapter_with_a_slower_output_and_what_it_refuses(tmp_path):
    g = Graph()
    g.output("y", g.pool("max", g.input("x", (1, 2, "T")), [12], strides=12))
    program = pulsejit.compile(g, 24, rate=16000)
    loaded, adapter = Loaded(program, tmp_path), program.adapter(rate=44100)
    call = partial(loaded.call, result=ctypes.c_int32)
    assert [call("adapter_size", rate) for rate in (0, -8000, 999, 768001)] == [0] * 4
    loaded.state = states.allocate(call("adapter_size", 44100))
    assert call("adapter_init", loaded.state, 0, 0) == call("adapter_init", loaded.state, 44100, -1) == -1
    assert not loaded.state.any()
    assert call("adapter_init", loaded.state, 44100, 0) == 0
    for frames in (1, 100, 7, 900, 33):
        (x,) = signals_for(program, frames)
        y = np.ones((1, 2, call("adapter_frames", loaded.state, 0, frames)), np.float32)
        assert loaded.process("adapter_process", [x], frames, [y]) == 0
        assert_same([y], adapter.process(x))
    assert call("adapter_init", loaded.state, 16000, 8) == 0
    assert [loaded.process("adapter_process", [x], frames, [y]) for frames in (-8, 5, 8)] == [-1, -1, 0]


@needs_cc
def test_process_with_many_ports(tmp_path):
    program = pulsejit.compile(many_ports(), 4)
    loaded, adapter = Loaded(program, tmp_path), program.adapter()
    for seed, frames in enumerate([3, 1, 9, 4, 2]):
        arrays = signals_for(program, frames, seed)
        expected = adapter.process(*arrays)
        outputs = [None if array is None else np.ones_like(array) for array in expected]
        assert loaded.process("process", arrays, frames, outputs) == 0
        assert_same(outputs[1:], expected[1:])


@needs_cc
def test_calls_that_cannot_be_served_change_nothing(tmp_path):
    g = Graph()
    g.output("y", g.pool("max", g.pad(g.input("x", (1, 1, "T")), 2, 9, 0, "reflect"), [2], strides=2))
    loaded = Loaded(pulsejit.compile(g, 8), tmp_path)
    x, y = np.ones((2, 64), np.float32)
    assert loaded.process("process", [x], 10, [y]) == 0
    before = loaded.state.copy()
    assert loaded.process("process", [x], -3, [y]) == -1
    assert loaded.process("process_fixed", [x], 8, [y]) == -1  # out of step with the first block
    assert loaded.end(7) == loaded.end(-1) == loaded.end(2**62) == -1
    assert loaded.end(9) == -1  # too short to reflect
    assert (loaded.state == before).all()
    assert loaded.end(10) > 0
    assert loaded.end(10) == -1


def strided():
    """Takes only multiples of 4 from 8 on, and looks ahead."""
    g, taps = Graph(), np.ones((1, 1, 4))
    x = g.input("x", (1, 1, "T"))
    g.output("y", g.pad(x + g.deconv(g.conv(x, taps, strides=4), taps, strides=4), 2, 5, 2, "reflect"))
    return g


def unpadded():
    """The padding needs 6 frames, and the first output frame needs 7."""
    g = Graph()
    g.output("y", g.conv(g.pad(g.input("x", (1, 1, "T")), 2, 5, 0, "reflect"), np.ones((1, 1, 12))))
    return g


def summed():
    """A final output has no empty form."""
    g = Graph()
    g.output("y", g.reduce("sum", g.call(unpadded(), g.input("x", (1, 1, "T")))[0], [2]))
    return g


@needs_cc
@pytest.mark.parametrize(
    ("model", "settle"),
    [(strided, None), (amp, 7), (many_ports, None), (table_limited, None), (unpadded, None), (summed, None)],
)
def test_end_agrees_with_flush_at_every_length(model, settle, tmp_path):
    program = pulsejit.compile(model(), 4, settle=settle)
    loaded = Loaded(program, tmp_path)
    pulses, results = (
        [np.zeros(p.shape, p.dtype) for p in side] for side in (program.inputs, program.outputs)
    )
    for length in range(44):
        signals, stream, expected = signals_for(program, length), program.stream(), None
        with contextlib.suppress(UsageError):
            parts = zip(program.outputs, stream.push(*signals), stream.flush())
            expected = [a.shape[port.axis] + b.shape[port.axis] if port.frames else 0 for port, a, b in parts]
        totals = [x.shape[port.axis] if port.frames else 0 for port, x in zip(program.inputs, signals)]
        given = np.zeros(len(program.outputs), np.int64)
        loaded.call("reset", loaded.state)
        for _ in range(length // 4):
            loaded.call("step", loaded.state, pulses, results)
        steps = loaded.call("end", loaded.state, np.array(totals), given)
        assert (steps == -1) == (expected is None), length
        if expected is not None:
            assert given.tolist() == expected
            assert (
                length // 4 + steps
                == states.clock(stream.engine.state)[abi.STEPS_RUN] - program.artifact.lead
            )


@needs_cc
@pytest.mark.parametrize("name", ["process", "process_fixed"])
def test_a_host_of_blocks_can_end_a_signal(program, name, tmp_path):
    loaded, (x,) = Loaded(program, tmp_path), signals_for(program, 42)
    padded = np.pad(x.ravel(), (0, 30)).reshape(-1, 6)
    y, latency = np.empty_like(padded), program.adapter(6 if name == "process_fixed" else None).latency
    for index, (block, out) in enumerate(zip(padded, y)):
        assert index != 7 or loaded.end(42) > 0
        assert loaded.process(name, [block], 6, [out]) == 0
    assert_same([y.ravel()[latency:][:42]], [streamed(program, [x])[0].ravel()])


@needs_cc
def test_a_table_states_its_limit(tmp_path):
    loaded = Loaded(pulsejit.compile(table_limited(), 4), tmp_path)
    assert "#define M_INPUT0_MAX_FRAMES 40\n" in (tmp_path / "m.h").read_text()
    x, y = np.ones((2, 1 << 20), np.float32)
    assert loaded.process("process", [x], x.size, [y]) == 0  # stays inside the weights
    assert loaded.status() == (abi.TOO_LONG, "the signal went past the last position that the model has")
    loaded.call("reset", loaded.state)
    assert loaded.end(41) == -1
    assert loaded.end(40) == 10


@needs_cc
def test_a_bad_index_sets_the_status_and_nan_is_counted(tmp_path):
    loaded, y = Loaded(pulsejit.compile(looked_up(), 2), tmp_path), np.zeros(2, np.float32)
    assert "#define M_CAN_FAULT 1\n" in (tmp_path / "m.h").read_text()
    assert loaded.process("process_fixed", [np.float32([1, np.inf])], 2, [y]) == 0
    assert (y.tolist(), loaded.status()) == ([10, 30], (abi.OK, ""))
    assert loaded.call("replaced_samples", loaded.state) == 1
    loaded.call("step", loaded.state, [np.float32([1, 4])], [y])
    status, text = loaded.status()
    assert status == abi.BAD_INDEX and "table of 3" in text
    loaded.call("reset", loaded.state)
    assert (loaded.status(), loaded.call("replaced_samples", loaded.state)) == ((abi.OK, ""), 0)


@needs_cc
def test_a_null_knob_keeps_its_value_from_the_starting_one_on(tmp_path):
    loaded, (x, y) = Loaded(pulsejit.compile(with_knobs(), 2), tmp_path), np.ones((2, 2), np.float32)
    assert "#define M_INPUT1_INITIAL {0.5}\n" in (tmp_path / "m.h").read_text()
    for gain, expected in ((None, 0.5), (np.float32([3]), 3), (None, 3)):
        loaded.call("step", loaded.state, [x, gain, None], [y])
        assert y[0] == expected
    loaded.call("reset", loaded.state)
    assert loaded.process("process_fixed", [x, None, np.float32([1])], 2, [y]) == 0
    assert y[0] == 1.5


@needs_cc
def test_a_model_streamed_by_hand_has_only_step(tmp_path):
    g = Graph()
    total = g.input("x", (2,)) + g.input("h", (2,))
    g.output("y", total * 2)
    g.output("h_out", total)
    loaded = Loaded(pulsejit.compile(g, state={"h": "h_out"}), tmp_path)
    x, y = np.ones((2, 2), np.float32)
    for _ in range(3):
        loaded.call("step", loaded.state, [x], [y])
    assert y.tolist() == [6, 6]
    assert "m_process" not in (tmp_path / "m.h").read_text()


_QUIET_HOST = """
#define _GNU_SOURCE
#include <fenv.h>
#include <stdlib.h>
#include "amp.h"

/* The executable's allocator takes the place of the C library's, for every library in the process. */
static _Alignas(64) char arena[1 << 20], state[AMP_STATE_SIZE];
static volatile size_t calls;
void *malloc(size_t size) { return size <= 4096 ? arena + 4096 * (calls++ % 256) : (calls++, NULL); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { (void)old; return malloc(size); }
void *aligned_alloc(size_t alignment, size_t size) { (void)alignment; return malloc(size); }
int posix_memalign(void **p, size_t alignment, size_t size) { return !(*p = aligned_alloc(alignment, size)); }
void free(void *p) { (void)p; }

int main(void) {
    float in[AMP_INPUT0_ELEMENTS] = {1}, out[AMP_OUTPUT0_ELEMENTS];
    const float *inputs[] = {in};
    float *outputs[] = {out};
    size_t before = calls;
    fesetround(FE_UPWARD);
    amp_reset(state);
    for (int step = 0; step < 10000; step++) amp_step(state, inputs, outputs);
    for (int step = 0; step < 10000; step++) amp_process(state, inputs, outputs, 7);
    if (calls != before) return 1;

    volatile float tiny = 1e-40f, one = 1;
    if (tiny * one == 0) return 2;
    if (one + 1e-20f == one) return 3;
    return realpath(".", NULL) && calls > before ? 0 : 4; /* the count does see other libraries */
}
"""


@needs_cc
@pytest.mark.parametrize("machine", [{}, pytest.param(ARM, marks=needs_aarch64)], ids=["here", "aarch64"])
def test_no_allocation_and_the_floating_point_mode_is_restored(program, machine, tmp_path):
    program.export(tmp_path / "amp.so", **machine)
    run(*build(tmp_path, _QUIET_HOST, "amp.so", arm=bool(machine) and platform.machine() != "aarch64"))


@needs_cc
def test_two_models_link_into_one_host(program, tmp_path):
    other = pulsejit.compile(amp(seed=1), 16, lanes=2, cpu="native")
    program.export(tmp_path / "pulsejit.o")
    other.export(tmp_path / "2nd ämp.O")
    symbols = [line.split() for line in run("nm", "-g", tmp_path / "pulsejit.o").decode().splitlines()]
    assert {s[-1] for s in symbols if s[0] == "U"} <= {"memcpy", "memmove", "memset", "getauxval"}
    functions = {"state_size", "reset", "step", "end", "process", "process_fixed", "fixed_latency"}
    functions |= {"fixed_latency_ms", "supported", "status", "status_text", "replaced_samples"}
    functions |= {f"adapter_{name}" for name in ("size", "init", "reset", "process", "latency", "frames")}
    assert {s[-1] for s in symbols if s[0] != "U"} == {f"pulsejit_{name}" for name in functions}
    source = """
    #include <stdio.h>
    #include "pulsejit.h"
    #include "2nd ämp.h"
    static _Alignas(64) char a[PULSEJIT_STATE_SIZE], b[MODEL_2ND__MP_STATE_SIZE];
    int main(void) {
        float x[16] = {1, 2, 3}, *ports[] = {x};
        pulsejit_reset(a), model_2nd__mp_reset(b);
        pulsejit_step(a, (const float *const *)ports, ports);
        model_2nd__mp_step(b, (const float *const *)ports, ports);
        return !fwrite(x, sizeof x, 1, stdout);
    }
    """
    y = np.frombuffer(run(*build(tmp_path, source, "pulsejit.o", "2nd ämp.O")), np.float32)
    x = np.pad(np.float32([1, 2, 3]), (0, 13)).reshape(1, 1, 16)
    assert_same([y], [other.stream().step(*program.stream().step(x))[0].ravel()])


@needs_cc
@pytest.mark.parametrize("compiler", [("cc", "-std=c99", "-xc"), ("c++", "-std=c++11", "-xc++")], ids=str)
def test_the_header_is_valid_and_names_stay_text(compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    name = 'a*/ /*\n#error "no" \\\n??/ ??) {name} é\\'
    g = Graph()
    g.output(name, g.input(name, (1, 2, "T")) * g.input("gain", ()))
    pulsejit.compile(g, 48, rate=48000, cpu="native").export(tmp_path / "m.o")
    (tmp_path / "host.c").write_text("""
    #include <stdio.h>
    #include "m.h"
    #include "m.h"
    int main(void) {
        const int shape[] = M_INPUT0_SHAPE, scalar[] = M_INPUT1_SHAPE;
        size_t (*size)(void) = m_state_size;
        void (*reset)(void *) = m_reset;
        void (*step)(void *, const float *const *, float *const *) = m_step;
        printf("%s|%s|%s|%d|%d|%g|%d|%.4f", M_OUTPUT0_NAME, M_INPUT0_DTYPE, M_TARGET, shape[M_INPUT0_AXIS],
               M_INPUT1_AXIS, M_RATE, M_LATENCY, M_LATENCY_MS);
        return !(size() == M_STATE_SIZE && reset && step && scalar[0] == 1);
    }
    """)
    run(*compiler, *STRICT, "host.c", "-xnone", "m.o", "-o", "host", cwd=tmp_path)
    triple = pulsejit.compile(g).artifact.machine.triple
    assert run(tmp_path / "host").decode() == f"{name}|float32|{triple}|48|-1|48000|47|0.9792"


@needs_aarch64
@pytest.mark.parametrize("seed", [0, 2, 3, 7, 9, 10, 11, 12, 13, 14, 16, 17])
def test_random_graphs_on_aarch64(seed, tmp_path):
    graph, _ = random_graph(seed)
    program = pulsejit.compile(graph, graph.transform("pulse").schedule.pulse * (1 + seed % 5), **ARM)
    signals = signals_for(program, 151)
    assert_law(hosted(program, signals, tmp_path), graph.run(*signals))


@needs_aarch64
def test_a_settled_model_on_aarch64(tmp_path):
    program = pulsejit.compile(amp(), 16, settle=100)
    signals = signals_for(program, 50)
    assert_law(
        hosted(program, signals, tmp_path, "model.o", **ARM, cpu="cortex-a72"), streamed(program, signals)
    )
    assert '#define MODEL_CPU "cortex-a72"' in (tmp_path / "model.h").read_text()


@needs_cc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_x86_levels(program, cpu, tmp_path):
    needed = {"x86-64-v3": "+avx2", "x86-64-v4": "+avx512vl"}.get(cpu, "")
    signals = signals_for(program, 100)
    if needed in program.artifact.machine.features:
        assert_law(hosted(program, signals, tmp_path, cpu=cpu), streamed(program, signals))
    else:
        program.export(tmp_path / "model.so", cpu=cpu)
    assert f'#define MODEL_CPU "{cpu}"' in (tmp_path / "model.h").read_text()


def test_an_object_needs_no_linker(program, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("pulsejit.export.library.linking.zig_folder", lambda: None)
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(UsageError, match=r"cc was not found.*\.o"):
        program.export(tmp_path / "amp.so")
    program.export(tmp_path / "amp.o")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["amp.h", "amp.o"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("amp.so", {}, "could not link"),
        ("amp.o", {"cpu": "pentium-9"}, "no cpu"),
        ("amp.o", {"target": "vax"}, "not one that pulsejit knows"),
        ("amp.o", {"target": "x86_64-foo"}, "not one that pulsejit knows"),
        ("amp.o", {"target": "x86_64-linux-gnux32"}, "64-bit pointers"),
        ("amp.o", {"speed": 11}, "no option speed="),
        ("amp.onnx", {"cpu": "native"}, "no option cpu="),
        (".o", {}, "no stem"),
        ("amp.wav", {}, "cannot tell the format"),
        ("folder.o", {}, "is a folder"),
        ("missing/amp.o", {}, "cannot write"),
        ("missing/amp.onnx", {}, "cannot write"),
    ],
)
def test_a_failed_export_leaves_what_was_there(program, name, options, message, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"'{sys.executable}' -c 'raise SystemExit(1)'")
    old = ["amp.h", "amp.o", "amp.onnx", "amp.so", "folder.h"]
    for file in old:
        (tmp_path / file).write_text("old")
    (tmp_path / "folder.o").mkdir()
    with pytest.raises(UsageError, match=message):
        program.export(tmp_path / name, **options)
    found = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert found == dict.fromkeys(old, "old")


def test_nnef_goes_to_the_graph(program, tmp_path):
    pytest.importorskip("pulsejit.formats.nnef")
    program.export(tmp_path / "amp.NNEF.tgz")
    signals = signals_for(program, 50)
    assert_law(streamed(pulsejit.compile(tmp_path / "amp.NNEF.tgz"), signals), streamed(program, signals))


@pytest.mark.parametrize(
    ("target", "magic"),
    [
        ("x86_64-w64-mingw32", b"\x64\x86"),
        ("arm64-macos13", b"\xcf\xfa\xed\xfe"),
        ("aarch64-none-elf", b"\x7fELF"),
    ],
)
def test_an_object_has_its_systems_format(tmp_path, target, magic):
    graph = pulsejit.Graph()
    graph.output("y", graph.input("x", ["T"]) * 2)
    pulsejit.compile(graph, 4).export(tmp_path / "amp.o", target=target)
    assert (tmp_path / "amp.o").read_bytes().startswith(magic)
