"""The compile cache never serves the wrong program, and no state of it can stop a compile."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import onnx
import pytest
from helpers.support import assert_law, streamed
from onnx import helper, numpy_helper

import pulsejit
from pulsejit.artifact import cache
from pulsejit.artifact.machine import select
from pulsejit.codegen import backend, library
from pulsejit.compiler import build as compiler


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    library.kernel_ir(select().width)  # so that it is not cached in the folder
    monkeypatch.setenv("PULSEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    calls, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *arguments: calls.append(1) or build(*arguments))
    return calls


def save(path, weight=2.0, activation="Relu", **options):
    nodes = [helper.make_node("Mul", ["x", "w"], ["m"]), helper.make_node(activation, ["m"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["T"]) for name in "xy")
    weights = [numpy_helper.from_array(np.float32([weight]), "w")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), path, **options)
    return path


def answer(path):
    return pulsejit.compile(path, 2).stream().step([1, -1])[0].tolist()


def test_one_path_with_other_weights_or_ops(tmp_path, builds):
    path = tmp_path / "model.onnx"
    for _ in range(2):
        assert answer(save(path)) == [2, 0]
        assert answer(save(path, weight=3)) == [3, 0]
        assert answer(save(path, activation="Abs")) == [2, 2]
    assert len(builds) == 3


def test_retrained_weights_keep_their_code(monkeypatch):
    runs, optimized = [], backend.optimized
    monkeypatch.setattr(backend, "optimized", lambda *arguments: runs.append(1) or optimized(*arguments))
    for seed in range(3):
        rng, graph = np.random.default_rng(seed), pulsejit.Graph()
        weights, slope, signal = rng.normal(size=(5, 20)), rng.uniform(), rng.normal(size=(9, 5))
        y = graph.matmul(graph.input("x", ("T", 5)), weights)
        graph.output("y", graph.reduce("sum", graph.where(y > 0, y, slope * y), [1]))
        expected = np.maximum(signal @ weights, slope * signal @ weights).sum(1, keepdims=True)
        assert_law(streamed(pulsejit.compile(graph, 2), [signal]), [expected])
    assert len(runs) == 1


def test_external_weights_count(tmp_path):
    for weight in (2, 3):
        (tmp_path / "w.bin").unlink(missing_ok=True)
        path = save(
            tmp_path / "m.onnx", weight, save_as_external_data=True, location="w.bin", size_threshold=0
        )
        assert answer(path) == [weight, 0]


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-9] + b"x" + b[-8:]]
)
def test_a_corrupt_entry_is_rebuilt(tmp_path, folder, builds, damage):
    answer(save(tmp_path / "m.onnx"))
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert answer(tmp_path / "m.onnx") == answer(tmp_path / "m.onnx") == [2, 0]
    assert len(builds) == 2


def test_an_upgrade_misses(tmp_path, builds, monkeypatch):
    answer(save(tmp_path / "m.onnx"))
    monkeypatch.setattr(cache, "compiler_digest", lambda: "newer")
    answer(tmp_path / "m.onnx")
    assert len(builds) == 2


def test_another_numba_misses(tmp_path, builds, monkeypatch):
    assert cache._numba_version() == numba.__version__
    answer(save(tmp_path / "m.onnx"))
    monkeypatch.setattr(cache, "_numba_version", lambda: "newer")
    answer(tmp_path / "m.onnx")
    assert len(builds) == 2


def test_a_full_or_unusable_disk(tmp_path, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert answer(save(tmp_path / "m.onnx")) == [2, 0]
    assert not list(folder.iterdir())
    monkeypatch.setenv("PULSEJIT_CACHE_DIR", str(tmp_path / "m.onnx" / "not a folder"))
    assert answer(tmp_path / "m.onnx") == [2, 0]


@pytest.mark.skipif(os.name != "posix", reason="checks POSIX permissions")
def test_it_is_private(tmp_path, folder, builds):
    answer(save(tmp_path / "m.onnx"))
    program, code = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, program, code)] == [0o700, 0o600, 0o600]
    for entry in (program, code):
        entry.chmod(0o666)
    answer(tmp_path / "m.onnx")
    assert len(builds) == 2


def test_it_is_bounded_and_clears_only_its_own_files(tmp_path, folder, monkeypatch):
    answer(save(tmp_path / "m.onnx"))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.2 * sum(entry.stat().st_size for entry in cache.entries()))
    (folder / "notes.txt").write_text("mine")
    for weight in range(3, 8):
        answer(save(tmp_path / "m.onnx", weight))
    assert len(cache.entries()) == 4  # the last two programs, and the code of each
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_killed_and_concurrent_writers_and_then_a_light_warm_start(tmp_path):
    use = f"import pulsejit; assert pulsejit.compile({str(save(tmp_path / 'm.onnx'))!r}).stream().step([1])[0] == 2"
    killed = subprocess.run([sys.executable, "-c", f"import os; os.replace = lambda *_: os._exit(9); {use}"])
    assert killed.returncode == 9
    both = [subprocess.Popen([sys.executable, "-c", use]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    light = "import sys; assert not {'onnx', 'sympy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{use}; {light}"], check=True)
    cache.clear()
    assert not cache.entries()


def test_a_model_replaced_during_its_compile_is_not_cached(tmp_path):
    path = save(tmp_path / "m.onnx")
    pulsejit.compile(path, 2, progress=lambda stage: save(path, weight=5))
    assert answer(save(path)) == [2, 0]


def test_a_saved_graph_names_no_folder(tmp_path):
    path = save(tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    pulsejit.load(path).save(tmp_path / "saved")
    assert tmp_path.name not in (tmp_path / "saved" / "graph.nnef").read_text()


def test_an_entry_in_use_does_not_keep_the_others(folder, monkeypatch):
    """Windows neither removes nor replaces a mapped file. Elsewhere, the refusal is imitated."""
    monkeypatch.setattr(cache, "MAPPED_BYTES", 0)
    for name in ("busy", "idle"):
        cache.write(name, name, {"blob": b"content"})
    _, blobs = cache.read("busy")
    cache.write("busy", "busy", {"blob": b"content"})
    if os.name != "nt":
        unlink = Path.unlink

        def refusing(path, **options):
            if path.stem == "busy":
                raise PermissionError(errno.EACCES, "Access is denied")
            unlink(path, **options)

        monkeypatch.setattr(Path, "unlink", refusing)
    with pytest.raises(pulsejit.Error, match="cannot clear"):
        cache.clear()
    assert [path.stem for path in folder.iterdir()] == ["busy"] and blobs["blob"] == b"content"
