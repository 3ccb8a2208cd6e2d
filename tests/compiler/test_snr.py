"""`snr=` and `sample=`: the error is measured here again, against NumPy."""

import json
import math
import pickle

import numpy as np
import pytest
import soundfile
from helpers.c_hosts import hosted, needs_cc
from helpers.models import graph_of, lstm, noise
from helpers.rounding import decibels, forced
from helpers.support import assert_close, streamed

import pulsejit
from pulsejit.artifact.machine import select
from pulsejit.cli import main
from pulsejit.compiler.snr import choosing
from pulsejit.passes.narrow.formats import Format


def two_paths():
    """The path named "faint" adds so little to the output that it can be coarse."""

    def build(g, x):
        wide = g.map("tanh", g.conv(x, noise(128, 1, 8) / 3, strides=8))
        with g.named("loud"):
            loud = g.conv(wide, noise(256, 128, 1, seed=1) / 11)
        with g.named("faint"):
            faint = g.conv(wide, noise(256, 128, 1, seed=2) / 11)
        return loud + faint * 0.01

    graph = graph_of((1, 1, "T"), build)
    graph.rate = 8000
    return graph


GRAPH, SAMPLE = two_paths(), {"x": noise(1, 1, 800)}


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(GRAPH, snr=60, sample=SAMPLE)


def snr_on(program, x):
    return decibels(*streamed(program, [x]), *GRAPH.run(x))


def test_nothing_is_rounded_by_default():
    exact = pulsejit.compile(GRAPH)
    assert (exact.snr, exact.formats) == (None, {})


def test_the_budget_is_spent_where_it_shows_least(program):
    assert program.formats["loud"].startswith("int16")
    assert program.formats["faint"].startswith("int8")
    assert program.snr >= 60
    assert program.snr == pytest.approx(snr_on(program, SAMPLE["x"]), abs=0.1)


@pytest.mark.parametrize("level", [3, 1, 1e-4])
def test_the_budget_holds_on_other_signals(program, level):
    assert snr_on(program, level * noise(1, 1, 999, seed=5)) > 57


def test_a_budget_that_nothing_fits_leaves_the_program_exact():
    strict = pulsejit.compile(GRAPH, snr=150, sample=SAMPLE)
    assert (strict.snr, strict.formats) == (math.inf, {})


def test_a_long_sample_is_probed_where_it_is_not_silent(program, monkeypatch):
    monkeypatch.setattr(choosing, "_PROBING_CYCLES", 0)
    late = pulsejit.compile(GRAPH, snr=60, sample=[{"x": np.zeros((1, 1, 803))}, SAMPLE])
    assert late.formats == program.formats


def test_a_long_block_gives_the_same_bits_as_short_ones(program):
    x, stream = noise(1, 1, 400_000), program.stream()
    short = [stream.push(part)[0] for part in np.split(x, 500, -1)]
    np.testing.assert_array_equal(program.stream().push(x)[0], np.concatenate(short, -1))


def test_the_choice_is_cached_and_carries_into_lanes(program, monkeypatch):
    monkeypatch.delattr(choosing, "_Search")
    for again in (
        pulsejit.compile(GRAPH, snr=60, sample=SAMPLE, lanes=2),
        pickle.loads(pickle.dumps(program)),
    ):
        assert (again.snr, again.formats) == (program.snr, program.formats)
    with pytest.raises(NameError):
        pulsejit.compile(GRAPH, snr=60, sample={"x": SAMPLE["x"] / 2})


@needs_cc
def test_a_library_keeps_the_formats(program, tmp_path):
    (actual,) = hosted(program, [SAMPLE["x"]], tmp_path)
    assert 60 < decibels(actual, *GRAPH.run(SAMPLE["x"])) < program.snr + 10


def test_a_stored_graph_stays_exact(program, tmp_path):
    program.export(tmp_path / "model.nnef.tar")
    stored = pulsejit.compile(tmp_path / "model.nnef.tar")
    assert stored.snr is None
    assert_close(streamed(stored, [SAMPLE["x"]]), GRAPH.run(SAMPLE["x"]))


def test_a_model_of_calls_takes_a_list_and_a_loop_takes_formats():
    graph, calls = graph_of((1, 16, 3), lambda g, x: lstm(g, x, 96)), noise(20, 1, 16, 3)
    program = pulsejit.compile(graph, snr=60, sample=[{"x": x} for x in calls], state={})
    stream = program.stream()
    measured = decibels([stream.step(x)[0].copy() for x in calls], [graph.run(x)[0] for x in calls])
    assert 60 <= program.snr == pytest.approx(measured, abs=0.5)
    assert program.formats
    assert pulsejit.compile(graph, snr=60, sample=calls, state={}).snr == program.snr


@pytest.mark.skipif(not select().x86, reason="needs int16 products")
def test_a_fast_convolution_keeps_the_budget():
    graph = graph_of((1, 64, "T"), lambda g, x: g.conv(x, noise(64, 64, 7) / 21, pads=[(6, 0)]))
    x = noise(1, 64, 300)
    program = pulsejit.compile(graph, 128, snr=50, sample=x)
    assert program.formats
    assert 50 <= program.snr == pytest.approx(decibels(*streamed(program, [x]), *graph.run(x)), abs=0.1)


@pytest.mark.skipif(not select().x86, reason="needs int16 products")
def test_balancing_affords_a_product_with_one_huge_channel():
    levels = np.float32([30, *[1] * 63])
    graph = graph_of(("T", 64), lambda g, x: g.matmul(x, noise(64, 256) / levels[:, None]))
    x = noise(320, 64) * levels
    program = pulsejit.compile(graph, 32, snr=73, sample=x)
    assert [*program.formats.values()] == ["int16 products"]
    assert decibels(*streamed(program, [x]), *graph.run(x)) > 73
    assert decibels(*streamed(forced(graph, Format.INT16_PRODUCTS, 32), [x]), *graph.run(x)) < 73


def test_the_command_line_shows_the_choice(tmp_path, capsys):
    GRAPH.save(tmp_path / "model.nnef.tar")
    soundfile.write(tmp_path / "sample.wav", noise(1600, 2) / 5, 16000)
    flags = [str(tmp_path / "model.nnef.tar"), "--snr", "60", "--sample", str(tmp_path / "sample.wav")]
    assert not main(["verify", *flags])
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("dB below the output", "faint", "int8", "ok"))
    assert not main(["bench", *flags, "--seconds", "0.01", "--json"])
    assert json.loads(capsys.readouterr().out)["snr_db"] >= 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snr": 60}, "needs sample="),
        ({"sample": SAMPLE}, "add snr="),
        *(({"snr": snr, "sample": SAMPLE}, "decibels") for snr in (0, math.nan, "60", True)),
        ({"snr": 60, "sample": "missing.wav"}, "not a file"),
        ({"snr": 60, "sample": __file__}, "as audio"),
        ({"snr": 60, "sample": []}, "takes the path"),
        ({"snr": 60, "sample": {"y": SAMPLE["x"]}}, "does not fit"),
        ({"snr": 60, "sample": {"x": np.zeros((1, 1, 80))}}, "silence"),
        ({"snr": 60, "sample": {"x": np.zeros((1, 1, 0))}}, "silence"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(pulsejit.Error, match=message):
        pulsejit.compile(GRAPH, **options)
