"""The exported WebAssembly and its module, in node."""

import json
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers.embedded_models import (
    amp,
    looked_up,
    many_ports,
    pulses_for,
    signals_for,
    table_limited,
    with_knobs,
)
from helpers.random_graphs import random_graph
from helpers.support import assert_close, assert_law
from helpers.web_hosts import adapted_in_node, in_node, joined, needs_node, stepped_in_node, streamed_in_node

import pulsejit
from pulsejit.artifact.machine import select
from pulsejit.cli import main
from pulsejit.codegen import backend

# Gives what each call throws, as "TypeError: message".
THROWN = """
const thrown = (...calls) => calls.map((call) => { try { call(); } catch (error) { return String(error); } });
"""


def exported(folder, graph, pulse, target="wasm32", **options):
    program = pulsejit.compile(graph, pulse, target=target, **options)
    program.export(folder / "model.wasm")
    return program, folder / "model.wasm"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Compiled for this machine, so the export compiles it again."""
    program = pulsejit.compile(amp(), 16, rate=16000, settle=100)
    wasm = tmp_path_factory.mktemp("web") / "my amp#1.wasm"
    program.export(wasm)
    return program, wasm


@needs_node
def test_steps_equal_this_machines(small):
    program, wasm = small
    stream, pulses = program.stream(), pulses_for(program, 9)
    for pulse, (y,) in zip(pulses, stepped_in_node(wasm, pulses)):
        assert_close([y], [stream.step(*pulse)[0].ravel()])


@needs_node
@pytest.mark.parametrize("seed", [0, 3, 9, 12, 16])
def test_random_graphs_stream_exactly(seed, tmp_path):
    graph, _ = random_graph(seed)
    program, wasm = exported(tmp_path, graph, graph.transform("pulse").schedule.pulse * (1 + seed % 5))
    signals = signals_for(program, 151)
    assert_law(streamed_in_node(wasm, program, signals), graph.run(*signals))


@needs_node
def test_ports_of_several_rates_and_types(tmp_path):
    graph = many_ports()
    program, wasm = exported(tmp_path, graph, 4)
    signals = signals_for(program, 37)
    assert_close(streamed_in_node(wasm, program, signals), graph.run(*signals))
    ports, (error,) = in_node(
        wasm,
        THROWN
        + "return [[...library.inputs, ...model.outputs], thrown(() => model.stream().step(given.bad))]",
        bad=[signals[0], np.int64([0, 11, 0, 0]), np.zeros(24, "f")],
    )
    assert [(port["name"], tuple(port["shape"]), port["axis"], port["delay"]) for port in ports] == [
        (port.name, port.shape, port.axis, port.delay) for port in program.inputs + program.outputs
    ]
    assert error == 'RangeError: "tokens" indexes a table of 11 entries, but has 11'


@needs_node
def test_streams_are_independent_through_bad_calls_resets_and_growing_memory(small):
    program, wasm = small
    body = """
    const [a, b] = [model.stream(), model.stream()], out = [new Float32Array(16)], [x, y] = given.pulses;
    const first = a.step(x);
    b.step(y);
    const errors = thrown(
      () => a.step(x[0]), () => a.step([]), () => a.step([[1]]), () => a.step([new Float64Array(16)]),
      () => a.step([new Float32Array(15)]), () => a.step(x, [new Float32Array(1)]), () => a.setKnob("gain", 1),
      () => model.adapter({ rate: 44100.5 }), () => model.adapter({ block: 0 }),
    );
    const crowd = Array.from({ length: 500 }, () => model.stream());
    const second = a.step(y, out)[0] === out[0] && [out[0].slice()];
    b.close();
    a.reset();
    a.push([x[0].subarray(0, 3)]);
    errors.push(...thrown(() => b.step(x), () => a.step(x), () => (a.flush(), a.push(x))));
    a.reset();
    return { errors, steps: [first, second], again: [a.step(x), model.stream().step(x), crowd[499].step(x)] };
    """
    stream, pulses = program.stream(), pulses_for(program, 2)
    result = in_node(wasm, THROWN + body, pulses=pulses)
    for pulse, step in zip(pulses, result["steps"]):
        assert_close(step, [stream.step(*pulse)[0].ravel()])
    assert all(np.array_equal(step, result["steps"][0]) for step in result["again"])
    expected = [
        "a list",
        "takes 1 input",
        "Float32Array, not Array",
        "not Float64Array",
        "16 elements",
        "16 elements",
    ]
    expected += ["no knob", "whole number of Hz", "positive multiple", "closed", "waiting", "flushed"]
    assert [words in error for words, error in zip(expected, result["errors"], strict=True)] == [True] * 12


@needs_node
def test_knobs_start_as_compiled_and_outlast_a_reset(tmp_path):
    _, wasm = exported(tmp_path, with_knobs(), 2)
    body = """
    const stream = model.stream(), adapter = model.adapter({ block: 2 }), x = Float32Array.of(1, 2);
    const results = [stream.step([x, 10]), stream.step([x, Float32Array.of(3), 0])];
    stream.reset();
    adapter.setKnob("gain", 4);
    adapter.reset();
    return [...results, stream.push([x, 1]), [stream.knob("gain")], adapter.process([x, 0])].map(([y]) => [...y]);
    """
    assert in_node(wasm, body) == [[10.5, 11], [3, 6], [4, 7], [3], [4, 8]]


@needs_node
def test_faults_and_limits(tmp_path):
    _, wasm = exported(tmp_path, looked_up(), 1)
    body = """
    const stream = model.stream(), step = (x) => () => stream.step([Float32Array.of(x)]);
    return [thrown(step(9), step(1)), stream.reset() ?? stream.fault, step(2)()[0][0]];
    """
    errors, fault, y = in_node(wasm, THROWN + body)
    assert all("so reset" in error for error in errors) and (fault, y) == (None, 20)

    _, wasm = exported(tmp_path, table_limited(), 16)
    body = """
    const stream = model.stream(), push = (frames) => () => stream.push([new Float32Array(frames)]);
    return [thrown(push(41)), push(40)()[0].length + stream.flush()[0].length, model.stream().flush()[0].length];
    """
    (error,), frames, frames_of_nothing = in_node(wasm, THROWN + body)
    assert "40 frames at most" in error and (frames, frames_of_nothing) == (40, 0)


@needs_node
@pytest.mark.parametrize("has_final", [False, True])
def test_short_signals_end_as_in_python(has_final, tmp_path):
    graph = pulsejit.Graph()
    x, pairs = graph.input("x", (1, 1, "T")), graph.input("pairs", (1, 1, "2*T"))
    x += graph.conv(pairs, np.ones((1, 1, 2)), strides=2)
    y = graph.conv(graph.pad(x, 2, 2, 0, "reflect"), np.ones((1, 1, 7)))  # the padding needs 3 frames
    graph.output("y", graph.reduce("sum", y, [2]) if has_final else y)
    program, wasm = exported(tmp_path, graph, 2, target=None)

    def in_python(totals):
        stream = program.stream()
        stream.push(*(np.ones((1, 1, frames), "f") for frames in totals))
        try:
            return stream.flush()[0].ravel().tolist()
        except pulsejit.Error:
            return "refused"

    body = """
    return given.cases.map((totals) => {
      const stream = model.stream();
      stream.push(totals.map((frames) => new Float32Array(frames).fill(1)));
      try { return [...stream.flush()[0]]; } catch (error) { return error instanceof RangeError && "refused"; }
    });
    """
    cases = [(0, 0), (1, 2), (2, 4), (5, 10), (2, 3), (0, 2)]
    short = "refused" if has_final else []
    expected = [short, short, short, [21], "refused", "refused"]
    assert in_node(wasm, body, cases=cases) == [*map(in_python, cases)] == expected


@needs_node
def test_a_state_that_decays_through_the_denormals_stays_right(tmp_path):
    graph = pulsejit.Graph()
    x = graph.input("x", ("T", 4))
    _, y = graph.loop(lambda _, state, frame: [state * 0.5 + frame] * 2, [graph.full((4,), 0.0)], [x])
    graph.output("y", y)
    program, wasm = exported(tmp_path, graph, 8)
    impulse = np.zeros((200, 4), "f")
    impulse[0] = 1
    (decay,) = streamed_in_node(wasm, program, [impulse])
    np.testing.assert_array_equal(decay[:, 0], (0.5 ** np.arange(200)).astype("f"))


@needs_node
def test_text_from_a_model_stays_text(tmp_path):
    names = ["__proto__", '"]};throw 1;`${x}`*/\\\n\u2028é</script>']
    graph = pulsejit.Graph()
    graph.output(
        names[1] + "!", graph.input("x", ("T",)) * graph.input(names[0], ()) + graph.input(names[1], ())
    )
    _, wasm = exported(tmp_path, graph, 1)
    body = """
    const stream = model.stream();
    stream.setKnob(given.names[0], 3);
    return [model.inputs.slice(1).map(({ name }) => name), stream.knob(given.names[0])[0]];
    """
    assert in_node(wasm, body, names=names) == [names, 3]
    assert f"KnobName = {' | '.join(map(json.dumps, names))};" in wasm.with_suffix(".d.mts").read_text()


@needs_node
def test_a_module_finds_its_own_file_and_takes_no_other(small, tmp_path):
    _, wasm = small
    _, other = exported(tmp_path, with_knobs(), 2)
    body = "return [(await library.load()).pulse, await library.load(given.other).catch(String)]"
    pulse, error = in_node(wasm, body, other=str(other))
    assert pulse == 16 and "not exported together" in error


@needs_node
@pytest.mark.parametrize("rate", [16000, 44100])
def test_an_adapter_equals_this_machines(small, rate):
    program, wasm = small
    x = np.random.default_rng(0).standard_normal(3000, np.float32)
    x[5] = np.nan
    adapter, (blocks, latency) = program.adapter(rate=rate), adapted_in_node(wasm, x, rate)
    assert latency == adapter.latency
    assert_close(joined(program.outputs, blocks), adapter.process(x.reshape(1, 1, -1)))


@needs_node
@pytest.mark.parametrize(("channels", "rate", "pulse"), [(32, 8000, 64), (33, 8000, 1), (2, 100, 1)])
def test_the_command_line_lengthens_the_pulse_only_of_a_wave(channels, rate, pulse, tmp_path):
    graph = pulsejit.Graph()
    graph.output("y", graph.input("x", (1, channels, "T")) * 2)
    graph.save(tmp_path / "model.nnef")
    main(["export", str(tmp_path / "model.nnef"), "-o", str(tmp_path / "model.wasm"), "--rate", str(rate)])
    assert in_node(tmp_path / "model.wasm", "return model.pulse") == pulse


@needs_node
def test_the_audio_callback_makes_no_garbage_and_closing_frees_the_port(tmp_path):
    """The worklet's globals are stood in for, since only node can count its heap's bytes."""
    _, wasm = exported(tmp_path, with_knobs(), 48, rate=16000)
    body = """
    const { getHeapStatistics } = await import("node:v8");
    const port = { closed: false, close: () => (port.closed = true) };
    let Processor;
    Object.assign(globalThis, { sampleRate: 44100, AudioWorkletProcessor: class { port = port; } });
    globalThis.registerProcessor = (_, kind) => (Processor = kind);
    await import(given.url + "?worklet");
    const module = new WebAssembly.Module(given.bytes);
    const processor = new Processor({ processorOptions: { module, channels: 2, quantum: 128, knobs: [] } });
    const stereo = () => [[new Float32Array(128).fill(0.25), new Float32Array(128).fill(0.25)]];
    const [inputs, outputs, knobs] = [stereo(), stereo(), { gain: Float32Array.of(0.5), offset: Float32Array.of(0) }];
    const growth = Array.from({ length: 9 }, () => {
      const before = getHeapStatistics().used_heap_size;
      for (let i = 0; i < 5000; i++) processor.process(inputs, outputs, knobs);
      return getHeapStatistics().used_heap_size - before;
    });
    port.onmessage({ data: { type: "close" } });
    return [growth, outputs[0][1][0], port.closed && !processor.process(inputs, outputs, knobs)];
    """
    url = wasm.with_suffix(".mjs").as_uri()
    growth, level, has_ended = in_node(wasm, body, url=url, bytes=np.fromfile(wasm, np.uint8))
    assert level == pytest.approx(0.125, abs=1e-3)
    assert np.median(np.abs(growth)) < 5000  # under a byte a call
    assert has_ended


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("amp.wasm", {"cpu": "znver3"}, "simd128 or relaxed-simd"),
        ("amp.wasm", {"target": "aarch64"}, "not for the target"),
        ("amp.so", {"target": "wasm32"}, "goes in a .wasm"),
    ],
)
def test_a_target_must_suit_its_suffix(name, options, words, tmp_path):
    with pytest.raises(pulsejit.Error, match=words):
        pulsejit.compile(with_knobs(), 2).export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cpu", [None, "relaxed-simd"])
def test_the_code_is_vectors_and_relaxed_only_on_request(cpu):
    graph, machine = pulsejit.Graph(), select(cpu, "wasm32")
    weights = np.random.default_rng(0).standard_normal((32, 32, 1))
    graph.output("y", graph.map("tanh", graph.conv(graph.input("x", (1, 32, "T")), weights)))
    artifact = pulsejit.compile(graph, 16, cpu=cpu, target="wasm32").artifact
    module = backend.parsed(bytes(artifact.bitcode), machine, llvm.create_context())
    code = machine.target_machine().emit_assembly(module)
    assert ("relaxed_madd" in code) == ("relaxed_" in code) == bool(cpu)
    assert re.search(r"load32_splat\s[1-9]", code)  # a load with its offset folded in
    assert not re.search(r"fmaf|\sf32\.(mul|add|div|min|max|select)", code)
