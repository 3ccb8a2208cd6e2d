"""batchify_data_free: masks gain the batch axis, and each way in which they cannot."""

from dataclasses import dataclass

import numpy as np
import pytest
from helpers.support import assert_law

from pulsejit import Composite, Graph
from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import dims
from pulsejit.passes.streamable.attention import blockify
from pulsejit.passes.streamable.batchify import batchify_data_free

T, BATCH = dims.symbol("T"), dims.symbol("BATCH")


def band(graph, positions=None):
    positions = positions or graph.range(0, T)
    distance = graph.unsqueeze(positions, 1) - graph.unsqueeze(positions, 0)
    return (distance >= 0) & (distance < 3)


def model(make_mask, batch="BATCH"):
    graph = Graph()
    x = graph.input("x", (batch, "T", 2))
    scores = graph.where(make_mask(graph), graph.einsum("bid,bjd->bij", x, x), 0)
    graph.output("y", graph.einsum("bij,bjd->bid", scores, x))
    return graph


def assert_widened(graph, symbol="BATCH"):
    result = batchify_data_free(graph, symbol)
    result.check()
    matrices = [wire for node in result.live_nodes() for wire in node.outputs if wire.shape.count(T) == 2]
    assert {wire.shape[0] for wire in matrices} == {dims.symbol(symbol)}
    assert [wire.fact for wire in result.outputs.values()] == [wire.fact for wire in graph.outputs.values()]
    x = np.random.default_rng(0).standard_normal((3, 7, 2))
    assert_law(result.run(x), graph.run(x))
    assert_law(blockify(result, "T").run(x), graph.run(x))
    assert batchify_data_free(result, symbol) is result


def test_a_mask_gains_the_batch_axis():
    assert_widened(model(lambda graph: graph.unsqueeze(band(graph), 0)))


def test_the_symbol_can_be_named():
    assert_widened(model(lambda graph: graph.unsqueeze(band(graph), 0), "N"), "N")


def test_ops_on_both_sides_of_the_placeholder():
    assert_widened(model(lambda graph: ~graph.unsqueeze(graph.transpose(~band(graph), (1, 0)), 0)))


def test_other_readers_of_the_positions_are_left_alone():
    positions = []

    def mask(graph):
        positions.append(graph.range(0, T))
        return graph.unsqueeze(band(graph, positions[0]), 0)

    graph = model(mask)
    graph.output("positions", positions[0] * 2)
    assert_widened(graph)


def test_a_table_with_one_time_axis_is_left_alone():
    graph = Graph()
    x = graph.input("x", ("BATCH", "T"))
    graph.output("y", x + graph.cast(graph.range(0, T), x.dtype))
    assert batchify_data_free(graph) is graph


def test_some_input_must_carry_the_symbol():
    with pytest.raises(UsageError, match="no input is sized by BATCH"):
        batchify_data_free(model(lambda graph: graph.unsqueeze(band(graph), 0), 1))


@pytest.mark.parametrize("is_exit", [True, False])
def test_a_mask_that_is_an_output_is_refused(is_exit):
    def mask(graph):
        wire = graph.unsqueeze(band(graph), 0)
        graph.output("mask", wire if is_exit else ~wire)
        return wire

    with pytest.raises(ModelError, match="is a model output"):
        batchify_data_free(model(mask))


def test_every_path_needs_the_placeholder():
    with pytest.raises(ModelError, match="no batch axis placeholder"):
        batchify_data_free(model(lambda graph: graph.move_axis(graph.unsqueeze(band(graph), 2), 2, 0)))


def test_two_placeholders_are_refused():
    with pytest.raises(ModelError, match="expected one batch axis placeholder"):
        batchify_data_free(model(lambda g: g.unsqueeze(band(g), 0) & g.unsqueeze(band(g), 0)))


def test_the_placeholder_must_stay_in_front():
    graph = Graph()
    x = graph.input("x", ("BATCH", "T", 2))
    mask = graph.move_axis(graph.unsqueeze(graph.cast(band(graph), x.dtype), 0), 0, 2)
    graph.output("y", graph.einsum("ijb,bjd->bid", mask, x))
    with pytest.raises(ModelError, match="not shape"):
        batchify_data_free(graph)


@dataclass(frozen=True)
class Twice(Composite):
    def expand(self, graph, x):
        return x, x


@dataclass(frozen=True)
class Same(Composite):
    def expand(self, graph, x):
        return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph, mask: graph.add(Twice(), mask)[0], "several outputs"),
        (lambda graph, mask: graph.add(Same(), mask), "cannot gain a batch axis"),
    ],
)
def test_an_op_that_cannot_be_widened_is_refused(change, message):
    with pytest.raises(ModelError, match=message):
        batchify_data_free(model(lambda graph: graph.unsqueeze(change(graph, band(graph)), 0)))
