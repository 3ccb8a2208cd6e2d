"""`run` with many files, and to CSV."""

import csv
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers.models import graph_of, noise

import pulsejit
from pulsejit.audio import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/more").mkdir(parents=True)
    for seed, name in enumerate(["a.wav", "b.v2.WAV", "more/a.aiff"]):
        soundfile.write(f"in/{name}", noise(100 + seed, seed=seed) / 8, 8000, "FLOAT")
    for name in ("notes.txt", "._a.wav"):
        Path("in", name).write_text("no audio")


@pytest.fixture(scope="module")
def double():
    return pulsejit.compile(graph_of((1, "T"), lambda g, x: x * 2), 16, rate=8000)


@pytest.fixture(scope="module")
def meter():
    """Two outputs at a quarter of the rate, of which one is late, and one at the full rate."""
    graph = pulsejit.Graph()
    x = graph.input("x", (1, "T"))
    peaks = graph.reduce("max", graph.window(x, 1, 4, 4), [2], keepdims=False)
    graph.output("=peak", peaks)
    graph.output("ahead", graph.concat([graph.pad(peaks, 1, -3, 3), peaks], 0))
    graph.output("same", x)
    return pulsejit.compile(graph, 8, rate=2000)


def written():
    return sorted(path.as_posix() for path in Path("out").rglob("*") if path.is_file())


def test_a_folder_keeps_its_names_and_subfolders(double):
    run(double, "in", "out")
    assert written() == ["out/a.wav", "out/b.v2.wav", "out/more/a.wav"]
    for source, output in (("a.wav", "a.wav"), ("b.v2.WAV", "b.v2.wav"), ("more/a.aiff", "more/a.wav")):
        assert np.array_equal(soundfile.read(f"out/{output}")[0], 2 * soundfile.read(f"in/{source}")[0])


def test_results_inside_the_folder_are_not_read_again(double):
    for _ in range(2):
        run(double, "in", "in/out", suffix="npy", jobs=2)
    run(double, "in", "in/out")
    run(double, "in", "in/out")
    assert not Path("in/out/out").exists() and len(list(Path("in/out").rglob("*.*"))) == 6


def test_one_bad_file_does_not_stop_the_others(double):
    Path("in/bad.wav").write_text("no audio")
    heard = []
    with pytest.raises(pulsejit.Error, match="1 of 2 files failed"):
        run(double, ["in/bad.wav", "in/a.wav"], "out", notify=heard.append)
    assert written() == ["out/a.wav"] and "bad.wav failed" in heard[0]


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("in", "in", "would overwrite the input"),
        (["in/a.wav", "in/more/a.aiff"], "out", "would both be written"),
        (["in/a.wav", "in/b.v2.WAV"], "out.wav", "must be a folder"),
        (["in/a.wav", "in/none.wav"], "out", "none.wav"),
        ([], "out", "no audio"),
    ],
)
def test_a_batch_that_would_lose_data_writes_nothing(double, source, output, message):
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    with pytest.raises(pulsejit.UsageError, match=message):
        run(double, source, output)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_csv_has_a_row_for_each_frame_of_every_output_at_that_rate(meter):
    wave, heard = noise(150_001, 2), []
    soundfile.write("stereo.wav", wave, 2000, "FLOAT")
    run(meter, "stereo.wav", "out.csv", notify=heard.append)
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[:5] == [
        "time",
        "'=peak_channel1",
        "'=peak_channel2",
        "ahead_0_channel1",
        "ahead_1_channel1",
    ]
    table, peaks = np.array(rows, float), wave[:-1].reshape(-1, 4, 2).max(1)
    np.testing.assert_allclose(table[:, 0], np.arange(len(peaks)) / 500)
    assert np.array_equal(table[:, 1:3].astype("f"), peaks)
    assert np.array_equal(table[:-3, [3, 5]].astype("f"), peaks[3:])
    assert "leaves out 'same'" in heard[0]


def test_scores_go_to_csv_by_default(meter):
    run(meter, ["in/a.wav"], "out/", notify=lambda message: None)
    assert written() == ["out/a.csv"]
