"""NNEF as files: containers, tensor files, and what is refused, cut or corrupt."""

import cProfile
import functools
import gzip
import io
import pstats
import re
import tarfile

import numpy as np
import pytest
from helpers.nnef_graphs import DATA, WHOLE, graph_of, lookahead, noise
from helpers.nnef_texts import AS_IN_TRACT, CELL, TRACT, X, model
from helpers.support import assert_law

import pulsejit
from pulsejit import limits
from pulsejit.formats import nnef
from pulsejit.formats.nnef import tensors


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def files_of(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


@pytest.mark.parametrize("prefix", ["", "./", "model.nnef/"])
def test_containers_and_windows_text(tmp_path, prefix):
    files = files_of(model(tmp_path, "y = x * w(1, 4); # é"))
    files["graph.nnef"] = b"\xef\xbb\xbf" + files["graph.nnef"].replace(b"\n", b"\r\n")
    content = archive({prefix + name: data for name, data in files.items()})
    packed = {"a.NNEF.TAR": content, "b.nnef.tgz": gzip.compress(content), "graph.nnef": files["graph.nnef"]}
    for name, data in packed.items():
        (tmp_path / name).write_bytes(data)
        assert_law(pulsejit.load(tmp_path / name).run(X), [X * noise(1, 4)[..., None] / 2])
    assert set(files_of(tmp_path)) == {*files, *packed}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u1", "u4", "?"])
def test_tensor_files(dtype):
    array = (np.arange(30).reshape(2, 3, 5) % 7).astype(dtype)
    np.testing.assert_array_equal(tensors.decode(tensors.encode(array)), array)


def stored_as(array, code, parameters=b""):
    """A tensor file with this item type, at byte 48, and these parameters after it."""
    content = tensors.encode(array)
    return content[:48] + code.to_bytes(4, "little") + parameters + content[52 + len(parameters) :]


def test_an_early_file_marks_signed_integers_by_a_parameter():
    assert tensors.decode(stored_as(np.int8([-3, 4]), 1, b"\1")).tolist() == [-3, 4]


@pytest.mark.parametrize(("head", "parameters"), [("", b""), (TRACT, np.float32([0, 1]).tobytes())])
def test_quantised_tensors_are_not_taken_for_integers(tmp_path, head, parameters):
    (model(tmp_path, "x * w(1, 4)", head) / "1x4.dat").write_bytes(
        stored_as(np.uint8([[1, 2, 3, 4]]), 2, parameters)
    )
    with pytest.raises(pulsejit.ModelError, match="quantised"):
        nnef.read(tmp_path)


DOUBLING = "a = [1, 1];" + "a = [a, a];" * 60
CALLS = "fragment f0(x: scalar) -> (y: scalar) { y = x; }"
CALLS += "".join(
    f"fragment f{i + 1}(x: scalar) -> (y: scalar) {{ y = f{i}(f{i}(f{i}(x))); }}" for i in range(25)
)


@pytest.mark.parametrize(
    ("body", "head", "message"),
    [
        ("x +", "", "line 6, column 8: unexpected ';"),
        (
            "tract_core_topk(x, k = 1)",
            TRACT,
            "line 6: node 'y': the operation 'tract_core_topk' is not supported",
        ),
        ("sum_reduce(x, axes = [1], axes = [2])", TRACT, "given the argument 'axes' twice"),
        ("exp(x, x = 1.0)", "", "given the argument 'x' twice"),
        ("max_pool(x, size = [1, 1, 2], normalize = true)", "", "has no argument 'normalize'"),
        ("-2.0 ^ x", TRACT, "add parentheses"),
        ("elu(x, alpha = 0.5)", TRACT, "tract ignores alpha on elu"),
        ("debox(x, size = [1, 1, 2], normalize = true)", TRACT, "tract ignores normalize"),
        ("deconv(x, w(4, 4, 3), stride = [2], output_shape = [1, 4, 2 * T - 1])", TRACT, "tract ignores"),
        ("deconv(x, w(4, 3, 1), output_shape = [1, 7, T])", "", "but output_shape is [1, 7, T]"),
        ("tract_core_resize(x, sizes = [1, 4, 24])", TRACT, "the factors must be whole numbers"),
        ("conv(x, w(2, 4, 3), padding = [(0, 0), (0, 0), (2, 0)])", TRACT, "padding has 3 values"),
        ("cast(x)", "", "a type that is spelled out"),
        ("tract_core_gather_nd(w(3, 4), [[1, 7]])", TRACT, "do not fit an axis of extent 4"),
        ("tract_core_dyn_slice(x, 1, 4, len = 2, axis = 1)", TRACT, "does not have the length 2"),
        ("tract_core_downsample(x, axis = 1, stride = -2, modulo = 1)", TRACT, "a positive stride"),
        ("tract_extra_exp_unit_norm(x, w(1, 4), axis = 2, alpha = 0.9, skip = 2)", TRACT, "only in a pulsed"),
        (f"{DOUBLING} b = a; {DOUBLING} y = x if a == b else x;", "", "expands past the limit"),
        ("z", "", "'z' is not defined"),
        ("z = x;", "", "never assigns its result 'y'"),
        ("softmax(x, axes = 'last')", "", "argument 'axes' of softmax: expected an integer, found 'last'"),
        ("transpose(x)", "", "transpose needs the argument 'axes'"),
        ("tract_core_cumsum(x, axis = 1, decay = 0.5)", TRACT, "tract_core_cumsum has no argument 'decay'"),
        ("reshape(x, shape = [floor(max_reduce(x, axes = [0, 1, 2]))])", "", "depends on data"),
        ("conv(x, w(2, 3, 1))", "", "do not fit"),
        ("tract_core_cast(x, to = 'complexf32')", TRACT, "tensors of 'complexf32' are not supported"),
        ("variable(label = 'gone', shape = [1])", "", "'gone.dat': the model has no such file"),
        ("variable(label = '../secret', shape = [1])", "", "outside the model's folder"),
        ("a = w(2); y = variable(label = '2', shape = [3]);", "", "its shape is [2], but the graph says [3]"),
        ("tract_pulse_delay(x, axis = 1, delay = 1, overlap = 0)", TRACT, "there is no pulse.delay"),
        ("f(x)", "fragment f(x: scalar) -> (y: scalar) { y = f(x); }", "the nesting of fragments"),
        ("f(x)", "fragment f(x: scalar) -> (y: scalar);", "'f' is declared but has no body"),
        ("(" * 5000 + "x" + " + 1.0)" * 5000, "", "nested too deeply"),
        ("[1] * 1000000000000", "", "expands past the limit"),
        (f"{DOUBLING} y = a;", "", "expands past the limit"),
        ("f25(x)", CALLS, "expands past the limit"),
        ("a = T + 1;" + "a = a * a;" * 40, "", "too large"),
        ("a = 3;" + "a = a * a;" * 40, "", "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_file_the_place_and_the_cause(tmp_path, monkeypatch, body, head, message):
    monkeypatch.setattr(limits, "NODES", 2000)
    with pytest.raises(
        pulsejit.ModelError, match=f"^{re.escape(str(tmp_path))}: graph.nnef: .*{re.escape(message)}"
    ):
        nnef.read(model(tmp_path, body, head))


def test_quantised_models_are_refused(tmp_path):
    (model(tmp_path, "x") / "graph.quant").write_text("\n")
    assert_law(nnef.read(tmp_path).run(X), [X])
    (tmp_path / "graph.quant").write_text('"x": zero_point_linear_quantize(bits = 8);')
    with pytest.raises(pulsejit.ModelError, match="quantised"):
        nnef.read(tmp_path)


def test_unpacking_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 1 << 20)
    (tmp_path / "big.nnef.tgz").write_bytes(gzip.compress(bytes(8 << 20)))
    with pytest.raises(pulsejit.ModelError, match=r"big\.nnef\.tgz: the unpacked size in bytes is 2,097,152"):
        nnef.read(tmp_path / "big.nnef.tgz")


def test_work_grows_with_the_text_and_no_faster(tmp_path):
    def calls(count):
        graph = graph_of(lambda g, x: functools.reduce(lambda y, _: lookahead(g, y) + y, range(count), x))
        graph.save(tmp_path)
        with cProfile.Profile() as profile:
            nnef.read(tmp_path)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(100) < 11 * calls(10)


def outcome(path):
    try:
        nnef.read(path).check()
    except pulsejit.ModelError as error:
        assert str(error).startswith(str(path))
        return "refused"
    return "read"


def test_cut_and_corrupt_archives(tmp_path):
    graph_of(WHOLE["conv"]).save(tmp_path / "model")
    content, path = archive(files_of(tmp_path / "model")), tmp_path / "model.nnef.tgz"
    rng = np.random.default_rng(0)
    for whole in (content[: len(content.rstrip(b"\0"))], gzip.compress(content)):
        for place in rng.integers(len(whole) - 1, size=60):
            path.write_bytes(whole[:place])
            assert outcome(path) == "refused"
            path.write_bytes(whole[:place] + bytes([rng.integers(256)]) + whole[place + 1 :])
            outcome(path)


WRONG = ["0", "-1", "1", "3", "99999999999", "0.5", "inf", "T", "x", "[]", "()", "[[1]]", "'a'", "true", ""]


def mutated(text, rng):
    words = list(re.finditer(r"""-?\d[\d.]*|"[^"]*"|'[^']*'|\w+|\[[^][]*\]""", text))
    word, other = rng.choice(words, 2)
    return text[: word.start()] + rng.choice([*WRONG, other[0], other[0]]) + text[word.end() :]


def test_any_wrong_word_gives_a_graph_or_a_model_error(tmp_path, rounds=3):
    rng = np.random.default_rng(0)
    for body in AS_IN_TRACT:
        for _ in range(rounds):
            text = (model(tmp_path, body, TRACT + CELL * ("cell" in body)) / "graph.nnef").read_text()
            start = text.index("x = external")
            (tmp_path / "graph.nnef").write_text(text[:start] + mutated(text[start:], rng))
            outcome(tmp_path)
    with tarfile.open(DATA / "format1.nnef.tgz") as saved:
        files = {member.name: saved.extractfile(member).read() for member in saved}
    for _ in range(10 * rounds):
        text = mutated(files["graph.nnef"].decode(), rng)
        (tmp_path / "saved.tar").write_bytes(archive(files | {"graph.nnef": text.encode()}))
        outcome(tmp_path / "saved.tar")
