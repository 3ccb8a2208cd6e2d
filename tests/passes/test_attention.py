"""blockify: bounded attention loses its second time axis and keeps its values; the rest is refused."""

import numpy as np
import pytest
from helpers.attention_models import DEPTH, HEADS, REFUSED, STREAMABLE, TABLED, Attention, T, key_mask
from helpers.onnx_support import model_of
from helpers.support import assert_law, needs_shared, onnx_session, random_inputs, shared_models, streamed

import pulsejit
from pulsejit import Graph
from pulsejit.errors import StreamError
from pulsejit.graph import dims
from pulsejit.graph.compute import DimValue, Map, Range
from pulsejit.graph.movement import Window
from pulsejit.passes.simplify.declutter import declutter
from pulsejit.passes.streamable.attention import blockify

MODELS = STREAMABLE | TABLED


def signals(length):
    return list(np.random.default_rng(length).standard_normal((3, HEADS, length, DEPTH), np.float32))


def ops(graph, kind):
    return [node.op for node in graph.live_nodes() if isinstance(node.op, kind)]


def assert_equal_without_matrices(graph, result, lengths):
    result.check()
    shapes = [wire.shape for node in result.live_nodes() for wire in node.outputs]
    assert all(sum(bool(dims.symbols(extent)) for extent in shape) <= 1 for shape in shapes)
    for length in lengths:
        assert_law(result.run(*signals(length)), graph.run(*signals(length)))


@pytest.mark.parametrize("prepare", [Graph.rebuild, declutter])
@pytest.mark.parametrize("name", MODELS)
def test_chunks_equal_the_whole_matrix(name, prepare):
    model, size, _ = MODELS[name]
    graph = Attention.of(model)
    result = blockify(prepare(graph), "T")
    assert_equal_without_matrices(graph, result, (1, 2, 3, 4, 5, 8, 13, 40))
    assert not ops(result, DimValue)
    assert result.properties["blockify.chunk_size"] == size
    assert result.properties["blockify.original_symbol"] == "T"
    result.check_requirements({"T": 40 if name in TABLED else 10**6})


@pytest.mark.parametrize("name", REFUSED)
def test_unbounded_attention_is_refused(name):
    model, reason = REFUSED[name]
    with pytest.raises(StreamError, match=f"cannot stream node 'attention' over time: .*{reason}"):
        blockify(declutter(Attention.of(model)), "T")


def test_a_graph_without_matrices_is_returned_as_it_is():
    graph = Attention.of(lambda g: g.q + g.k)
    assert blockify(graph, "T") is graph


def test_rows_that_data_empties_are_nan_in_both():
    graph = Attention.of(lambda g: g.attend(key_mask(g)))
    assert np.isnan(graph.run(*signals(60))[0]).any()
    assert_equal_without_matrices(graph, blockify(graph, "T"), [60])


def chunks_by_a_running_sum(g):
    at = g.range(0, T)
    numbers = g.cumsum(g.cast(g.map("equal", at % 3, 0) & (at > 0), "int64"), 0)
    return g.attend(g.map("equal", g.unsqueeze(numbers, 1), numbers))


def packed_sequences(g):
    """As transformers spells a window: two frames must also be of one run of consecutive positions."""
    at = g.unsqueeze(g.range(0, T), 0)
    longer = g.concat([g.slice(at, 1, 0, 1) - 1, at], 1)
    jumps = ~g.map("equal", g.slice(longer, 1, 1, T) - g.slice(longer, 1, 0, T), 1)
    runs = g.cumsum(g.cast(jumps, "int64"), 1)
    i, j = (g.gather_nd(runs, g.pad(g.unsqueeze(x, 2), 2, 1, 0)) for x in (g.i, g.j))
    return g.attend(g.near() & g.map("equal", i, j), fill=np.finfo("f").min)


def short_of_the_length(g):
    return g.attend(g.near() & (g.map("equal", g.i, g.j) | (g.j < g.dim_value(T) - 2)), fill=-1000)


@pytest.mark.parametrize(
    ("model", "delay"), [(chunks_by_a_running_sum, 0), (packed_sequences, 0), (short_of_the_length, 2)]
)
def test_masks_that_other_passes_make_plain(model, delay):
    graph = Attention.of(model)
    program = pulsejit.compile(graph)
    assert program.outputs[0].delay == delay
    for length in (1, 2, 23):
        assert_law(streamed(program, signals(length)), graph.run(*signals(length)))


def test_a_row_with_no_key_is_zero_even_if_its_query_is_nan():
    model = model_of(
        """shape = Shape(q) length = Gather(shape, two) j = Range(zero, length, one) i = Unsqueeze(j, second)
        back = Sub(i, j) seen = Equal(back, one) bias = Where(seen, none, hidden) y = Attention(q, k, k, bias)""",
        "float[1,1,T,2] q, float[1,1,T,2] k",
        opset=23, zero=0, one=1, two=2, second=[1], none=0.0, hidden=-np.inf,
    )  # fmt: skip
    feeds = {"q": np.full((1, 1, 3, 2), np.nan, "f"), "k": np.ones((1, 1, 3, 2), "f")}
    expected = [[[[0, 0], [np.nan, np.nan], [np.nan, np.nan]]]]  # as onnxruntime 1.32 gives
    np.testing.assert_array_equal(pulsejit.load(model).run(feeds)[0], expected)
    np.testing.assert_array_equal(streamed(pulsejit.compile(model), feeds)[0], expected)


def test_a_sum_over_both_axes():
    graph = Attention.of(lambda g: g.reduce("sum", g.scores * g.real(g.chunked()), [1, 2]))
    assert_equal_without_matrices(graph, blockify(graph, "T"), [1, 10])
    graph = Attention.of(lambda g: g.einsum("hij,ij->h", g.scores, g.real(g.chunked())))
    assert_equal_without_matrices(graph, blockify(graph, "T"), [1, 10])


@pytest.mark.parametrize(
    ("mask", "window"),
    [
        (lambda g: g.near(4095), Window(1, 4096, 1)),
        (lambda g: g.near(100_000, 7), Window(1, 100_008, 1)),
        (lambda g: g.near(2) | g.map("equal", g.i - g.j, 5000), Window(1, 5001, 1)),
        (lambda g: g.near(2) | g.near(9) & g.map("equal", g.i, 10**6), Window(1, 10, 1)),
        (
            lambda g: (g.j >= g.map("max", (g.i / 16 - 255) * 16, 0)) & (g.j < (g.i / 16 + 1) * 16),
            Window(1, 4096, 16),
        ),
    ],
)
def test_the_band_is_tight_at_any_size(mask, window):
    assert window in ops(blockify(Attention.of(lambda g: g.attend(mask(g))), "T"), Window)


@pytest.mark.parametrize(
    "name", ["sliding", "additive", "chunked", "clamped_chunks", "alibi", "buckets", "shaw", "skew_chunked"]
)
def test_positions_become_constants(name):
    assert not ops(declutter(blockify(declutter(Attention.of(MODELS[name][0])), "T")), Range)


@pytest.mark.parametrize("name", ["sliding", "additive", "chunked", "clamped_chunks", "sliding_table"])
def test_a_mask_that_fills_its_band_vanishes(name):
    result = blockify(declutter(Attention.of(MODELS[name][0])), "T")
    assert ops(result, Map) == [Map("where")]  # the one that hides the padding


@pytest.mark.parametrize(
    "name",
    [
        "look_ahead",
        "causal_chunks",
        "clamped_to_length",
        "manual_softmax_chunked",
        "guarded",
        "sum_of_rows",
        "two_layers",
        "shaw_on_queries",
        "skew_chunked",
    ],
)
def test_chunks_stream_with_the_least_delay(name):
    model, size, look_ahead = MODELS[name]
    graph = Attention.of(model)
    program = pulsejit.compile(graph)
    assert program.outputs[0].delay == look_ahead // size * size
    for length in (1, 6, 23):
        assert_law(streamed(program, signals(length)), graph.run(*signals(length)))


@pytest.mark.parametrize("name", TABLED)
def test_a_stream_ends_with_its_table(name):
    graph = Attention.of(TABLED[name][0])
    program = pulsejit.compile(graph)
    assert_law(streamed(program, signals(40)), graph.run(*signals(40)))
    with pytest.raises(pulsejit.Error, match="40 frames at most"):
        streamed(program, signals(41))


def test_positions_stay_exact_past_the_integers_of_float32():
    graph = Attention.of(lambda g: g.attend(g.near(1), g.real(g.j) - g.real(g.i)))
    pulse = 1 << 12
    stream, arrays = pulsejit.compile(graph, pulse=pulse).stream(), signals(pulse)
    for _ in range((1 << 24) // pulse + 2):
        (late,) = stream.step(*arrays)
    assert_law([late[:, 1:50]], [graph.run(*(x[:, :50] for x in arrays))[0][:, 1:]])


@needs_shared
@pytest.mark.parametrize("name", ["swa_transformer", "conformer_chunked"])
def test_the_zoo_keeps_its_values(name):
    (entry,) = (entry for entry in shared_models() if entry["path"].stem == name)
    graph = pulsejit.load(entry["path"]).concretize(entry.get("dims", {}))
    blocked = graph.transform("blockify")
    for length in (7, 90):
        arrays = random_inputs(entry, length)
        assert_law(blocked.run(arrays), onnx_session(entry["path"]).run(None, arrays))


def random_mask(g, rng):
    """A formula of comparisons between rounded, clamped and shifted positions."""

    def position(x):
        size, shift = int(rng.integers(1, 5)), int(rng.integers(-6, 7))
        forms = [
            lambda: x + shift,
            lambda: (x + shift) // size * size,
            lambda: (x + shift) / size * size,
            lambda: x - x % size + shift,
            lambda: g.map("abs", x) // size * g.map("sign", x) * size + shift,
            lambda: g.map("max", x + shift, size),
            lambda: g.where(x < 3 * size, x, x + shift),
        ]
        return forms[rng.integers(len(forms))]()

    def test():
        size = int(rng.integers(2, 6))
        forms = [
            lambda: position(g.i) < position(g.j),
            lambda: position(g.j) <= position(g.i),
            lambda: g.map("equal", position(g.i), position(g.j)),
            lambda: g.map("abs", position(g.i) - position(g.j)) < size,
            lambda: g.map("equal", g.j % size, 0),
            lambda: position(g.j) < size,
            lambda: position(g.i) < size,
        ]
        return forms[rng.integers(len(forms))]()

    return g.broadcast(test() & test() | test() & test() & test(), (T, T))


@pytest.mark.parametrize("seed", range(8))
def test_random_masks_are_accepted_exactly_if_bounded(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        graph = Attention.of(
            lambda g: g.mix(g.scores * g.real(g.labels.setdefault("m", random_mask(g, rng))))
        )
        rows, columns = graph.evaluator([graph.labels["m"]], {"T": 200})({})[0].nonzero()
        if (abs(rows - columns) > 100).any():
            with pytest.raises(StreamError):
                blockify(graph, "T")
        else:
            assert_equal_without_matrices(graph, blockify(graph, "T"), [3, 101])


def remasked(mask):
    """Attention whose weights are masked again after the softmax. `mask` takes the graph and i - j."""
    g = Graph()
    x = g.input("x", ("T", 2))
    positions = g.range(0, x.shape[0])
    kept = mask(g, g.unsqueeze(positions, 1) - positions)
    weights = g.softmax(g.where(kept, g.einsum("id,jd->ij", x, x), -np.inf))
    g.output("y", g.matmul(g.where(kept, weights, 0), x))
    return g


@pytest.mark.parametrize(
    "mask",
    [
        lambda g, back: (back > 0) & (back < 3),  # the first row has no key
        lambda g, back: (back < 0) & (back > -3),  # nor has the last here
        lambda g, back: (back >= 0) & (g.clip(g.cast(back, "float32"), 0, 3e38) < 3),
    ],
)
def test_weights_masked_after_the_softmax(mask):
    graph, x = remasked(mask), signals(9)[0][0, :, :2]
    assert_law(streamed(pulsejit.compile(graph, 2), [x]), graph.run(x))


@pytest.mark.parametrize("bound", [1e8, 1e12, 1e17, 3e38])
def test_a_window_of_absurd_width_is_refused(bound):
    with pytest.raises(pulsejit.Error):
        pulsejit.compile(remasked(lambda g, back: (back >= 0) & (g.cast(back, "float32") < bound)))
