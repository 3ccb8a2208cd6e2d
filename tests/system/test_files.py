"""What is written never replaces a pipe, and what is read is refused early if it is no model or too large."""

import ntpath
import os
import stat

import pytest
from helpers.models import graph_of

import pulsejit
from pulsejit import limits
from pulsejit.graph.compute import Map
from pulsejit.system.files import replacing, require_writable, within

POINTER = "version https://git-lfs.github.com/spec/v1\n"
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and mode bits")


def scaler():
    return graph_of((1, 2, "T"), lambda graph, x: graph.conv(x, [[[1.0], [2.0]]]))


def nnef_file(folder, body):
    path = folder / "model.nnef"
    path.write_text(
        "version 1.0; extension tract_registry tract_core; extension tract_symbol T;"
        f"graph g(x) -> (y) {{ x = external(shape = [1, T, 2]); {body} }}"
    )
    return path


@on_posix
@pytest.mark.parametrize(
    ("pipe", "output"), [("amp.h", "amp.o"), *((name, name) for name in ("a.o", "a.onnx", "a.nnef.tar.gz"))]
)
def test_an_export_leaves_a_pipe_alone(tmp_path, pipe, output):
    os.mkfifo(tmp_path / pipe)
    with pytest.raises(pulsejit.UsageError, match="not a regular file"):
        pulsejit.compile(scaler()).export(tmp_path / output)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@on_posix
def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out"
    path.touch(0o600)
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize("name", [r"\\server\share\w.bin", "//server/share/w.bin", "C:w.bin"])
def test_on_windows_a_name_on_another_drive_is_refused_unresolved(tmp_path, name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "splitdrive", ntpath.splitdrive)
        patch.setattr(os.path, "realpath", lambda path: pytest.fail("the name was resolved"))
        assert within(tmp_path, name) is None


def test_a_hard_link_is_the_same_file(tmp_path):
    (tmp_path / "in").touch()
    os.link(tmp_path / "in", tmp_path / "out")
    with pytest.raises(pulsejit.UsageError, match="overwrite"):
        require_writable(tmp_path / "out", tmp_path / "in")


@pytest.mark.parametrize("pattern", ["graph.nnef", "*.dat"])
def test_a_pointer_inside_a_folder_is_named(tmp_path, pattern):
    scaler().save(tmp_path)
    file = next(tmp_path.glob(pattern))
    file.write_text(POINTER)
    with pytest.raises(pulsejit.ModelError, match=f"{file.name}.*Git LFS pointer"):
        pulsejit.load(tmp_path)


@pytest.mark.parametrize("name", ["a.onnx", "a.nam", "a.nnef.tgz"])
@pytest.mark.parametrize("start", ["\n<!DOCTYPE html>", "<!-- saved from --><html>", "<?xml?><Error>"])
def test_a_web_page_is_named(tmp_path, name, start):
    (tmp_path / name).write_text(start)
    with pytest.raises(pulsejit.ModelError, match="web page"):
        pulsejit.load(tmp_path / name)


def test_a_long_capture_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 100)
    (tmp_path / "a.nam").write_text("[" * 101)
    with pytest.raises(pulsejit.ModelError, match="text's size"):
        pulsejit.load(tmp_path / "a.nam")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (";" * limits.NODES, "number of statements"),
        ("y = box(x, size = [1, 100000000, 1]);", "a window"),
        ("y = debox(x, size = [1, 2000000000, 1]);", "a window"),
        ("y = tract_core_stft(x, axis = 1, frame = 100000000, stride = 1);", "a window"),
    ],
    ids=["statements", "box", "debox", "stft"],
)
def test_nnef_past_a_limit_is_refused(tmp_path, body, message):
    with pytest.raises(pulsejit.ModelError, match=message):
        pulsejit.compile(nnef_file(tmp_path, body))


def test_tracts_elu_keeps_its_precision(tmp_path):
    graph = pulsejit.load(nnef_file(tmp_path, "y = sub(exp(x), [[[1.0]]]);"))
    assert graph.outputs["y"].op == Map("expm1")
