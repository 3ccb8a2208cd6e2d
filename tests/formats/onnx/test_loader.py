"""Options, files and errors of the ONNX reader."""

import contextlib
import os
import random

import numpy as np
import onnx
import pytest
from helpers.onnx_cases import STREAMING, WHOLE
from helpers.onnx_support import assert_imports, model_of, normal, op_names
from helpers.support import onnx_session

import pulsejit
from pulsejit import Error, ModelError, UsageError, limits
from pulsejit.formats.onnx import read, supported_ops
from pulsejit.graph import dims
from pulsejit.passes.simplify.declutter import declutter

T = dims.symbol("T")


def chain(first="Relu"):
    body = f"a = {first}(x) b = Conv(a, w) c = Mul(b, gain) y = Tanh(c)"
    return model_of(body, "float[B,2,T] x, float[1] gain", w=normal(3, 2, 3))


def facts(ports):
    return {name: str(wire.fact) for name, wire in ports.items()}


def test_options_shape_and_pin_the_inputs():
    graph = read(chain(), shapes={"x": ("B", 2, "2*S")}, dims={"B": 1}, constants={"gain": 2})
    assert facts(graph.inputs) == {"x": "f32[1,2,2*S]"}
    assert facts(graph.outputs) == {"y": "f32[1,3,2*S-2]"}
    assert {"x", "a", "b", "c", "y", "w"} <= set(graph.labels)


def test_cuts_take_their_facts_from_upstream():
    graph = read(chain(), dims={"B": 1}, inputs=["b", "gain"], outputs=["c"])
    assert facts(graph.inputs) == {"b": "f32[1,3,T-2]", "gain": "f32[1]"}
    assert "Conv" not in op_names(graph)
    assert list(read(chain(), outputs=["b"]).inputs) == ["x"]


def test_a_cut_avoids_unsupported_ops():
    model, options = chain("Det"), {"inputs": ["a", "gain"]}
    with pytest.raises(ModelError, match=r"shape of 'a' is unknown.*shapes="):
        read(model, **options)
    assert read(model, shapes={"a": (1, 2, "T")}, **options).outputs["y"].shape == (1, 3, T - 2)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [1, 2, "T"]))
    assert read(model, **options).outputs["y"].shape == (1, 3, T - 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1,)}}, "no such input: the model has gain, x"),
        ({"shapes": {"x": (1, "T")}}, "has 2 axes, but that input has 3"),
        ({"shapes": {"x": (1, 2, 0.5)}}, "takes sizes"),
        ({"shapes": {"x": "T"}}, "takes sizes"),
        ({"dims": {"N": 1}}, "no such symbol: the model has B, T"),
        ({"dims": {"B": -1}}, "takes sizes"),
        ({"dims": ["B"]}, "takes a dict"),
        ({"constants": {"w": 1}}, "no such input"),
        ({"constants": {"gain": [1, 2]}}, "does not fit"),
        ({"constants": {"gain": "loud"}}, "does not fit"),
        ({"outputs": ["z"]}, "no such tensor"),
        ({"outputs": []}, "names no tensor"),
        ({"inputs": ["b"]}, "also need gain"),
    ],
)
def test_bad_options_say_what_exists(options, message):
    with pytest.raises(UsageError, match=message):
        read(chain(), **options)


@pytest.mark.parametrize("option", ["inputs", "outputs"])
def test_a_cut_at_a_node_is_told_the_tensors_around_it(option):
    model = model_of("a = Relu(x) y = Tanh(a)", "float[T] x")
    model.graph.node[0].name, model.graph.node[1].name = "a", "squash"
    with pytest.raises(UsageError, match="'squash' is a node: it reads a and gives y"):
        read(model, **{option: ["squash"]})
    assert "a" in getattr(read(model, **{option: ["a"]}), option)  # a tensor may share its node's name


def test_declared_extents_are_text_and_never_code():
    model = model_of("y = Relu(x)", "float[1,1,1,1,1] x")
    names = ["2*T + 1", "batch-size", "__import__('os').getcwd()", "?"]
    extents = model.graph.input[0].type.tensor_type.shape.dim
    for extent, name in zip(extents, names):
        extent.dim_param = name
    extents[4].Clear()
    assert read(model).inputs["x"].shape == (2 * T + 1, *map(dims.symbol, [*names[1:3], "x_3", "x_4"]))


def test_declared_outputs_are_ignored():
    assert read(model_of("y = Relu(x)", outputs="int64[7] y")).outputs["y"].shape == (1, 2, T)


def test_every_unsupported_op_is_listed_at_once():
    body = """a = Det(x) b = vendor.Magic(a) unused = Multinomial(x)
        y = If<then_branch=p () => (c) { c = Unique(b) }, else_branch=q () => (d) { d = Relu(b) }>(flag)"""
    with pytest.raises(
        ModelError, match=r"Det \(node 'a'\), Unique \(node 'c'\), vendor.Magic \(node 'b'\);"
    ):
        read(model_of(body, flag=True))


def test_a_branch_that_is_not_taken_may_be_unsupported():
    body = "y = If<then_branch=p () => (c) { c = Unique(x) }, else_branch=q () => (d) { d = Relu(x) }>(flag)"
    assert read(model_of(body, flag=False)).outputs["y"].shape == (1, 2, T)


LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_local_functions_take_attributes_and_optional_inputs():
    functions = f"""{LOCAL} Leak <slope: float = 0.5> (v, low) => (u) {{
            t = LeakyRelu<alpha: float = @slope>(v) u = Clip(t, low) }}
        {LOCAL} Twice <amount> (v) => (u) {{ t = local.Leak<slope: float = @amount>(v) u = local.Leak(t) }}"""
    assert_imports(model_of("y = local.Twice<amount=0.3>(x)", functions=functions))


@pytest.mark.parametrize(("levels", "message"), [(0, "nesting"), (12, "number of nodes")])
def test_functions_cannot_recurse_or_explode(levels, message):
    calls = "a = local.F{0}(v) b = local.F{0}(a) c = local.F{0}(b) u = local.F{0}(c)"
    functions = [f"{LOCAL} F{level} (v) => (u) {{ {calls.format(level + 1)} }}" for level in range(levels)]
    functions.append(f"{LOCAL} F{levels} (v) => (u) {{ u = {'Relu' if levels else 'local.F0'}(v) }}")
    with pytest.raises(ModelError, match=message):
        read(model_of("y = local.F0(x)", functions=" ".join(functions)))


def test_nodes_may_come_in_any_order():
    assert read(model_of("y = Relu(a) a = Neg(x)")).run(np.ones((1, 2, 1)))[0].max() == 0


def test_narrow_weights_become_float32():
    model = model_of(
        "w = DequantizeLinear<axis=0>(codes, scales) c = Conv(x, w) h = Cast<to=10>(c) y = Add(h, bias)",
        codes=np.int8([[[3], [-7]]]), scales=[0.25], bias=np.float16([0.5]),
    )  # fmt: skip
    (y,) = read(model).run(np.ones((1, 2, 1)))
    assert (y.dtype, y.item()) == (np.float32, -0.5)


def test_even_constant_indices_become_views():
    for index in (-1, [4, 2, 0], [[0, 1, 2], [2, 3, 4]], [[1, 1], [3, 3]]):
        model = model_of("y = Gather<axis=1>(x, index)", "float[T,5] x", index=index)
        assert "Take" not in op_names(declutter(assert_imports(model)))


@pytest.mark.parametrize(("text", "rate"), [("16000", 16000), ("86.13", 86.13), ("fast", None), ("-1", None)])
def test_rate_comes_from_the_metadata(text, rate):
    model = chain()
    onnx.helper.set_model_props(model, {"sample_rate": text})
    assert read(model).properties.get("rate") == rate


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "nothing defines the tensor 'z'"),
        ("a = Relu(y) y = Relu(a)", "depends on its own output"),
        ("y = Relu(x) y = Neg(x)", "also writes"),
        ("y = Relu<slope=1.0>(x)", "no attribute 'slope'"),
        ("y = Concat(x, x)", "lacks its attribute 'axis'"),
        ("y = Add(x)", "cannot take 1 inputs"),
        ("y = Softmax<axis=3>(x)", "out of range"),
        ("y = Cast<to=8>(x)", "STRING"),
        ("y = ConstantOfShape(huge)", "past the limit"),
        ("y = Gather<axis=1>(x, huge)", "do not fit"),
        ("n = Cast<to=7>(x) y = Reshape(x, n)", "must not depend on data"),
        (
            'y = Loop<body=b (int64 i, bool c, h) => (d, g) { d = Identity(c) g = Neg(h) }>("", "", x)',
            "never ends",
        ),
    ],
)
def test_malformed_nodes_name_the_file_the_node_and_the_cause(tmp_path, body, message):
    onnx.save(model_of(body, huge=[1 << 20, 1 << 20]), tmp_path / "bad.onnx")
    with pytest.raises(ModelError, match=rf"bad\.onnx: node '[ay]'.*{message}"):
        read(tmp_path / "bad.onnx")


def test_formulas_cannot_grow_without_bound():
    steps = [f"h{i} = Div(n{i}, three) m{i} = Mod(n{i}, five) n{i + 1} = Mul(h{i}, m{i})" for i in range(60)]
    with pytest.raises(ModelError, match=r"more than|not an integer"):
        read(model_of(f"n0 = Shape<start=2>(x) {' '.join(steps)} y = Neg(n60)", three=3, five=5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read"),
        (b"", "not an ONNX model"),
        (chain().SerializeToString()[:-20], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html>", "web page"),
    ],
    ids=["missing", "empty", "cut", "pointer", "page"],
)
def test_files_that_are_not_models(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"model\.onnx: .*{message}"):
        read(tmp_path / "model.onnx")


def test_file_size_is_limited(tmp_path, monkeypatch):
    onnx.save(chain(), tmp_path / "model.onnx")
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(ModelError, match="past the limit"):
        read(tmp_path / "model.onnx")


def with_external_data(folder, **entries):
    model = model_of("y = Add(x, w)", "float[2] x", w=[0.0, 0.0])
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_and_listed(tmp_path):
    np.float32([1, 2, 3, 4]).tofile(tmp_path / "weights")
    path = with_external_data(tmp_path, location="weights", offset=4, length=8)
    graph = read(path)
    assert graph.run([0, 0])[0].tolist() == [2, 3]
    assert graph.properties["external_files"] == (str((tmp_path / "weights").resolve()),)
    with pytest.raises(ModelError, match="give the model's path"):
        read(onnx.load(path, load_external_data=False))
    for entries in ({"offset": 12, "length": 8}, {"offset": -4}, {"length": 4}, {"offset": "x"}):
        with pytest.raises(ModelError, match="tensor 'w'"):
            read(with_external_data(tmp_path, location="weights", **entries))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_external_data_cannot_leave_the_folder(tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "model"
    np.float32([1, 2]).tofile(outside)
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside", outside, "link", "up/outside"):
        with pytest.raises(ModelError, match="outside the model's folder"):
            read(with_external_data(folder, location=location))


SEEDS = [*STREAMING.values(), *WHOLE.values(), chain()]
AWKWARD = [0, 1, -1, 2, -3, 7, 1 << 20, 1 << 31, 1 << 40, (1 << 63) - 1, -(1 << 63)]


def with_flipped_bytes(model, rng):
    content = bytearray(model.SerializeToString())
    for _ in range(rng.randint(1, 3)):
        content[rng.randrange(len(content))] = rng.randrange(256)
    return bytes(content)


def with_changed_fields(model, rng):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    node = rng.choice(graph.node[-4:])
    integers = [t for t in graph.initializer if t.data_type == onnx.TensorProto.INT64]
    match rng.randrange(4):
        case 0:
            node.op_type = rng.choice(supported_ops())
        case 1 if node.input:
            names = ["", "x", *(t.name for t in graph.initializer), *(n.output[0] for n in graph.node)]
            node.input[rng.randrange(len(node.input))] = rng.choice(names)
        case 2 if node.attribute:
            attribute = rng.choice(node.attribute)
            attribute.i, attribute.ints[:] = (
                rng.choice(AWKWARD),
                [rng.choice(AWKWARD) for _ in attribute.ints],
            )
        case _ if integers:
            tensor = rng.choice(integers)
            tensor.raw_data = np.int64(rng.choices(AWKWARD, k=len(tensor.raw_data) // 8)).tobytes()
    return model.SerializeToString()


@pytest.mark.parametrize("mutate", [with_flipped_bytes, with_changed_fields])
def test_fuzzed_models_load_or_raise_our_error(tmp_path, mutate):
    rng, loaded = random.Random(0), 0
    for _ in range(500):
        (tmp_path / "model.onnx").write_bytes(mutate(rng.choice(SEEDS), rng))
        with contextlib.suppress(Error):
            read(tmp_path / "model.onnx").check()
            loaded += 1
    assert 50 < loaded < 450  # many a change leaves a sound model, and many do not


def test_fuzzed_dims_parse_or_raise_our_error():
    rng = random.Random(0)
    atoms, noise = ["T", "B", "0", "1", "3", "64", "9" * 18], [*"()+-*/%,. '\0é", "**", "1e9", "lambda"]
    forms = ["({}+{})", "({}-{})", "{}*{}", "{}/{}", "({}//{})", "({}%{})", "min({},{})", "floor({}/{})"]

    def expression(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(noise if rng.random() < 0.03 else atoms)
        return rng.choice(forms).format(expression(depth - 1), expression(depth - 1))

    parsed = 0
    for _ in range(300):
        with contextlib.suppress(Error):
            dims.bounds(dims.parse(expression(3)))
            parsed += 1
    assert 50 < parsed < 290


def test_non_zero_gives_its_count_but_only_a_constant_gives_its_indices():
    body = """r = Relu(x) found = NonZero(r) rows = Transpose(found) shape = Shape(rows) last = Shape<start = -1>(found)
        size = Size(found) places = NonZero(table)"""
    model = model_of(body, "float[3,5] x", "shape, last, size, places", table=np.eye(3)[::-1])
    stream, session = pulsejit.compile(model).stream(), onnx_session(model)
    for x in (normal(3, 5), np.zeros((3, 5), "f4")):
        assert [y.tolist() for y in stream.step(x)] == [y.tolist() for y in session.run(None, {"x": x})]
    with pytest.raises(ModelError, match="result of NonZero, whose size depends on data"):
        read(model_of("y = NonZero(x)"))
