"""The command line, on small ONNX models."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import soundfile

import pulsejit
from pulsejit.cli import main, measuring
from pulsejit.cli.parser import build_parser
from pulsejit.compiler import loading
from pulsejit.graph.compute import Map

MODELS = {
    "fir": """(float[1, 1, T] x) => (float[1, 1, T] y) <float[1, 1, 5] w = {0.1, 0.2, 0.4, 0.2, 0.1}> {
        [causal] a = Conv <pads = [4, 0]> (x, w)
        [centred] b = Conv <pads = [2, 2]> (a, w)
        [squash] c = Tanh(b)
        [wide] d = Conv <pads = [6, 6], dilations = [3]> (c, w)
        [skip] y = Add(d, x) }""",
    "knob": """(float[B, T] x, float[1] gain) => (float[B, T] y) { y = Mul(x, gain) }""",
    "norm": """(float[1, T] x) => (float[1, T] y) { [over_time] y = Softmax <axis = 1> (x) }""",
    "group_norm": """(float[1, 4, T] x) => (float[1, 4, T] y)
        <int64[3] groups = {0, 2, -1}, float[2] scale = {1, 1}, float[2] bias = {0, 0}> {
        [squash] a = Tanh(x)
        [merge] merged = Reshape(a, groups)
        [norm] normed = InstanceNormalization(merged, scale, bias)
        shape = Shape(a)
        [split] split = Reshape(normed, shape)
        y = Relu(split) }""",
    "cell": """(float[1, 8] x, float[1, 8] h) => (float[1, 8] y, float[1, 8] h_out) {
        [mix] a = Add(x, h)
        [squash] h_out = Tanh(a)
        [gate] y = Mul(h_out, x) }""",
}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}'), f"{name}.onnx"
        )
    soundfile.write("in.wav", np.linspace(-0.5, 0.5, 1001), 8000, "FLOAT")


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        """Returns standard output, or standard error for a failure."""
        assert main(shlex.split(line)) == status, capsys.readouterr()
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


def test_demo(cli):
    printed = cli("demo")
    assert "ok" in printed and "16 frames (0.3333 ms)" in printed and "median" in printed


def test_inspect_answers_the_first_questions(cli):
    found = json.loads(cli("inspect fir.onnx --pulse 4 --rate 8000 --json"))
    (output,) = found["outputs"]
    assert (found["streams"], found["smallest_pulse"], output["delay"], output["delay_ms"]) == (True, 1, 8, 1)
    assert [(cause["node"], cause["frames"]) for cause in output["causes"]] == [("centred", 2), ("wide", 6)]
    assert found["state_bytes"] >= found["memory_bytes"] > 0
    printed = cli("inspect fir.onnx --pulse 4 --rate 8000")
    assert "8 frames (1 ms)" in printed and "from wide" in printed and "history=12" in printed


@pytest.mark.parametrize(("line", "frames"), [("demo", 16), ("inspect fir.onnx --pulse 4", 8)])
def test_the_delay_is_not_called_latency(cli, line, frames):
    printed = cli(line)
    assert re.search(f"^ *delay +{frames} frames", printed, re.MULTILINE) and "latency" not in printed


def test_inspect_says_why_not(capsys):
    assert main(["inspect", "norm.onnx", "--json"]) == 1
    captured = capsys.readouterr()
    assert json.loads(captured.out)["streams"] is False
    assert "cannot stream node 'over_time'" in captured.err


@pytest.mark.parametrize(
    ("inside", "remedy", "outside"),
    [
        ("--outputs merged", "'merge'.*group norm, cut before this node", "--outputs a"),
        ("--outputs normed", "'merge'.*group norm, cut before this node", "--outputs a"),
        ("--inputs normed", "'split'.*group norm, cut after this node", "--inputs split"),
    ],
)
def test_a_cut_inside_a_group_norm_is_told_where_to_move(cli, inside, remedy, outside):
    assert re.search(remedy, cli(f"inspect group_norm.onnx {inside}", 1))
    assert json.loads(cli(f"inspect group_norm.onnx {outside} --json"))["streams"]


def test_inspect_describes_a_file_that_it_cannot_import(capsys):
    model = onnx.load("knob.onnx")
    model.graph.node[0].op_type = "Mystery"
    onnx.helper.set_model_props(model, {"author": "someone"})
    onnx.save(model, "mystery.onnx")
    assert main(["inspect", "mystery.onnx"]) == 1
    captured = capsys.readouterr()
    assert all(part in captured.out for part in ("x: float32[B, T]", "1 Mystery", "author: 'someone'"))
    assert "unsupported ops" in captured.err


def test_what_is_assumed_is_printed_as_flags_that_leave_nothing_to_assume(capsys):
    assert main(shlex.split("inspect cell.onnx --axes x=1 --initial h=0.5 --json")) == 0
    captured = capsys.readouterr()
    assert json.loads(captured.out)["assumed"] == {"state": {"h": "h_out"}, "axes": {"x": 1, "y": 1}}
    assert main(["verify", "cell.onnx", *shlex.split(captured.err.removeprefix("pulsejit: assuming "))]) == 0
    assert capsys.readouterr().err == ""


def test_a_name_may_hold_commas():
    assert build_parser().parse_args(["inspect", "m", "--axes", "x=1,a, b=-1"]).axes == [
        ("x", 1),
        ("a, b", -1),
    ]


def test_version(cli):
    assert re.fullmatch(r"pulsejit \d+\.\d+\S*\n", cli("--version"))


def test_inspect_transforms(cli):
    assert "Delay" in cli("inspect fir.onnx --transform declutter --transform pulse --pulse 2")
    assert "Delay" not in cli("inspect fir.onnx --transform blockify --json")
    assert "choose from" in cli("inspect fir.onnx --transform fold", 1)


@pytest.mark.parametrize(
    "flags",
    [
        "fir.onnx --pulse 4 --rate 8000",
        "fir.onnx --inputs a --outputs c --settle 6",
        "knob.onnx --dims B=2 --seed 0",
        "knob.onnx --dims B=1 --constants gain=.5",
        "knob.onnx --shapes x=1,N --symbol N --constants gain=0.5",
        "cell.onnx --initial h=0.5",
        "cell.onnx --state none",
        "cell.onnx --state h=h_out --axes x=1,y=1 --context x=3",
    ],
)
def test_verify_passes(cli, flags):
    assert " ok " in cli(f"verify {flags}")


@pytest.mark.parametrize("flags", ["fir.onnx --pulse 4 --rate 8000", "cell.onnx --state h=h_out"])
def test_verify_names_the_first_node_that_differs(cli, flags, monkeypatch):
    evaluate = Map.evaluate
    monkeypatch.setattr(Map, "evaluate", lambda op, *xs: evaluate(op, *xs) + 0.1 * (op.function == "tanh"))
    assert "the first node that differs is 'squash'" in cli(f"verify {flags}", 1)


def test_bench(cli):
    found = json.loads(cli("bench fir.onnx --pulse 4 --rate 8000 --seconds 0.01 --json"))
    assert 0 < found["median_us"] <= found["p99_us"] <= found["worst_us"]
    assert found["real_time_factor"] == pytest.approx(found["median_us"] / 500)
    assert "unknown" in cli("bench cell.onnx --state h=h_out --seconds 0.01 --lanes 2")


def test_a_slow_step_is_told_from_a_pause():
    graph = pulsejit.Graph()
    graph.output("y", graph.input("x", ("T",)) * 2)
    times = np.full((3, 100), 5.0)
    times[:, 7], times[1, 40] = 90, 20_000
    found = measuring.summary(pulsejit.compile(graph), times)
    assert (found["slowest_step_us"], found["pauses"], found["worst_us"]) == (90, 1, 20_000)


def test_bench_says_when_a_longer_pulse_is_much_cheaper(cli):
    assert "--pulse 512" in cli("bench fir.onnx --seconds 0.01")
    assert "--pulse" not in cli("bench fir.onnx --pulse 512 --seconds 0.01")


def test_bench_profiles(cli):
    assert "multiply-adds" in cli("bench fir.onnx --pulse 4 --rate 8000 --seconds 0.01 --profile")


def test_bench_plots(cli):
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    cli("bench fir.onnx --pulse 4 --rate 8000 --seconds 0.01 --plot times.svg")
    assert "real-time budget" in Path("times.svg").read_text()


def test_swapped_files_are_recognised(cli):
    assert "the model comes first" in cli("run noisy.wav fir.onnx -o clean.wav", 1)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert 'pip install ".[plot]"' in cli("bench fir.onnx --plot times.png", 1)


def test_run_takes_constants_from_a_file_and_models_streamed_by_hand(cli):
    np.save("gain.npy", [3.0])
    cli("run knob.onnx in.wav -o out.wav --dims B=1 --constants gain=gain.npy")
    cli("run knob.onnx in.wav -o knob.wav --initial gain=3")
    for name in ("out.wav", "knob.wav"):
        np.testing.assert_allclose(soundfile.read(name)[0], 3 * soundfile.read("in.wav")[0], atol=1e-6)
    assert "--axes" in cli("run cell.onnx in.wav -o out.wav --state h=h_out", 1)
    cli("run cell.onnx in.wav -o out.wav --state h=h_out --axes x=1")
    assert soundfile.info("out.wav").frames == 1001


def test_a_warm_run_imports_no_compiler(cli):
    cli("run fir.onnx in.wav -o out.wav")
    script = (
        "import sys; from pulsejit.cli import main; main('run fir.onnx in.wav -o out.wav'.split());"
        "print({'sympy', 'onnx', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_closed_pipe_is_quiet():
    soundfile.write("long.wav", np.zeros(500_000), 8000)
    command = [
        sys.executable,
        "-m",
        "pulsejit",
        *shlex.split("run fir.onnx long.wav -o - --pulse 4 --rate 8000"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(4)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("cache >&-", 0, ""),
        ("run fir.onnx in.wav -o - >&-", 1, "standard output is closed"),
        ("run fir.onnx - -o out.raw <&-", 1, "standard input is closed"),
        ("run fir.onnx in.wav -o out.raw 2>&-", 0, ""),
        ("run missing.onnx in.wav -o - 2>&-", 1, ""),
    ],
)
def test_a_closed_standard_stream(line, status, message):
    command = f"{shlex.quote(sys.executable)} -m pulsejit {line}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr and result.stderr.count("\n") == bool(message)


def test_an_interrupt_is_quiet_and_leaves_no_output(cli, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr("pulsejit.runtime.stream.Stream.flush", interrupt)
    assert cli("run fir.onnx in.wav -o out.wav --pulse 4 --rate 8000", 130) == ""
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_a_terminated_run_leaves_no_output(tmp_path):
    before = set(tmp_path.iterdir())
    command = [
        sys.executable,
        "-m",
        "pulsejit",
        *shlex.split("run fir.onnx - -o out.raw --pulse 4 --rate 8000"),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(bytes(1 << 21))  # more than a pipe holds, so the run is under way
        assert set(tmp_path.iterdir()) > before
        process.terminate()
        assert process.wait() == 143
    assert set(tmp_path.iterdir()) == before


def test_text_that_the_terminal_lacks_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(shlex.split("bench fir.onnx --pulse 4 --rate 8000 --seconds 0.01")) == 0
    assert rb"\xb5s" in sys.stdout.buffer.getvalue()


def test_a_terminal_sees_progress(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(shlex.split("run fir.onnx in.wav -o out.wav --pulse 5 --rate 8000")) == 0
    shown = capsys.readouterr().err
    assert "generating code" in shown and "frames/s" in shown


@pytest.mark.parametrize(("flags", "wanted"), [("--device 3", 3), ("--device 3 --device USB", [3, "USB"])])
def test_live_shows_load_and_dropouts(flags, wanted, capsys, monkeypatch):
    class Live(types.SimpleNamespace):
        def __init__(self, program, device, block, rate):
            assert (program.pulse, device, block, rate) == (4, wanted, 4, None)
            super().__init__(
                rate=8000,
                load=0.25,
                dropouts=2,
                latency_ms=5.0,
                active=True,
                unset_knobs=["gain"],
                replaced_samples=0,
                fault=None,
            )

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setattr("pulsejit.cli.live.Live", Live)
    assert main(shlex.split(f"live fir.onnx --rate 8000 {flags} --block 4 --seconds 0.01")) == 0
    captured = capsys.readouterr()
    assert "load 25.0%, dropouts 2" in captured.out and "'gain' stays at zero" in captured.err


def test_export(cli):
    cli("export fir.onnx -o amp.o --pulse 4 --rate 8000")
    assert "amp_step" in Path("amp.h").read_text()
    cli("export fir.onnx -o amp.onnx --pulse 4 --rate 8000")
    onnx.checker.check_model("amp.onnx")


@pytest.mark.parametrize(("flags", "pulse"), [("fir.onnx", 64), ("knob.onnx --dims B=80", 1)])
def test_the_pulse_for_the_web_costs_one_reading_which_is_remembered(cli, monkeypatch, flags, pulse):
    readings, pulses, resolve = [], [], loading.resolve
    monkeypatch.setattr(loading, "resolve", lambda *given: readings.append(given) or resolve(*given))
    monkeypatch.setattr(pulsejit.Program, "export", lambda program, _: pulses.append(program.pulse))
    cli(f"export {flags} -o amp.wasm")
    assert len(readings) == 2  # to choose the pulse, and to compile
    cli(f"export {flags} -o amp.wasm")
    assert len(readings) == 2 and pulses == [pulse, pulse]


def test_nnef_is_whole_signal_unless_a_pulse_is_asked_for(cli):
    for flags, pulsed in (("", False), ("--pulsed", True), ("--pulse 4 --rate 8000", True)):
        cli(f"export fir.onnx -o amp.nnef.tgz {flags}")
        assert bool(pulsejit.load("amp.nnef.tgz").schedule) == pulsed


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_header_never_replaces_the_model(cli):
    Path("amp.h").symlink_to("fir.onnx")
    assert "overwrite" in cli("export fir.onnx -o amp.o", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such names")
def test_names_need_not_be_utf8(cli):
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    Path("in.wav").rename(folder / "in.wav")
    cli(f"run fir.onnx {folder}/in.wav -o {folder}/out.wav --rate 8000")
    assert soundfile.info(os.fsencode(folder / "out.wav")).frames == 1001


def test_corrupt_arrays_get_a_message(cli):
    np.save("header.npy", np.ones(9))
    Path("header.npy").write_bytes(Path("header.npy").read_bytes().replace(b"(9,)", b"((9,"))
    np.savez_compressed("deflated.npz", x=np.arange(999.0))
    content = Path("deflated.npz").read_bytes()
    Path("deflated.npz").write_bytes(content[:60] + b"\xff" * 20 + content[80:])
    for name in ("header.npy", "deflated.npz"):
        assert "not a NumPy file" in cli(f"run fir.onnx {name} -o out.npy", 1)
    assert "not a NumPy file" in cli("inspect knob.onnx --constants gain=header.npy", 1)


def test_cache(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PULSEJIT_CACHE_DIR", str(tmp_path / "cache"))
    assert "entries  0" in cli("cache")
    pulsejit.artifact.cache.write("entry", None, {})
    assert "entries  1" in cli("cache")
    assert "freed" in cli("cache --clear") and "entries  0" in cli("cache")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("run fir.onnx in.wav", 2, "-o"),
        ("inspect fir.onnx --dims B", 2, "SYMBOL=N"),
        ("inspect fir.onnx --dims B=1,C", 2, "SYMBOL=N"),
        ("inspect fir.onnx --constants x=loud", 2, "INPUT=VALUE"),
        ("inspect fir.onnx --stft 512", 2, "SIZE,HOP"),
        ("bench fir.onnx --seconds nan", 2, "nan"),
        ("inspect none.onnx", 1, "none.onnx: cannot read it"),
        ("inspect in.wav", 1, "in.wav"),
        ("inspect pointer.onnx", 1, "Git LFS"),
        ("inspect knob.onnx --no-infer", 1, "--dims SYMBOL=N"),
        ("inspect knob.onnx --constants gain=none.npy", 1, "none.npy"),
        ("verify fir.onnx --pulse 0", 1, "pulse"),
        (f"verify fir.onnx --pulse 4 --rate 8000 --length {10**22}", 1, "past the limit"),
        ("run fir.onnx in.wav -o out.wav --stft 512,256", 1, "257 bins"),
        ("run norm.onnx in.wav -o out.wav", 1, "cannot stream"),
        ("run fir.onnx in.wav -o ./in.wav", 1, "overwrite"),
        ("export fir.onnx -o fir.onnx", 1, "overwrite"),
        ("export fir.onnx -o .", 1, "overwrite"),
        ("export fir.onnx -o amp.txt", 1, "amp.txt"),
        ("export fir.onnx -o amp.onnx --cpu znver3", 1, "no option cpu"),
        ("export fir.onnx -o amp.nnef --target aarch64-linux-gnu", 1, "no option target"),
        ("run fir.onnx in.wav -o out.wav --rate 1e-9", 1, "cannot resample"),
        ("run fir.onnx in.wav -o out.sd2", 1, "end it in"),
        ("bench fir.onnx --plot times.txt", 1, "plot"),
    ],
)
def test_bad_input_gets_a_message_and_changes_no_file(cli, line, status, message, tmp_path):
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli(line, status)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
