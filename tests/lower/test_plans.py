"""What lowering makes of small graphs. A slower plan gives the same values, so only reading it can tell."""

import numpy as np
import pytest
from helpers.models import graph_of, lstm, noise

from pulsejit import cli
from pulsejit.artifact.machine import Machine
from pulsejit.compiler import pipeline, stages
from pulsejit.lower import lower, printing
from pulsejit.lower.calls import TiledNest
from pulsejit.lower.expressions import Apply, RingPlace, parts
from pulsejit.lower.statements import Loop, OverlapAdding, Scanning, leaves

AVX2 = Machine("x86_64-unknown-linux-gnu", "x86-64-v3", "", width=8, registers=16)


def plan_of(shape, build, pulse=4, pooled=False):
    return lower(pipeline.optimize(pipeline.pulsed(graph_of(shape, build), pulse, None)), AVX2, pooled)


def nests(statements):
    """Those that run in the middle of a signal."""
    running = [s for s in statements if not isinstance(s, Loop) or s.iterations]
    return [s for s in leaves(running) if isinstance(s, TiledNest)]


def functions(tiled):
    return {part.function for part in parts(tiled.nest.values) if isinstance(part, Apply)}


def test_a_bias_and_an_activation_ride_on_their_product():
    plan = plan_of(("T", 16), lambda g, x: g.map("tanh", g.matmul(x, noise(16, 32)) + noise(32)))
    (product,) = nests(plan.statements)
    assert functions(product) == {"mul", "add", "tanh"}
    assert product.writes == {plan.outputs["y"]}
    assert product.calls[0].kernel.kind == "contract"


def test_a_value_with_two_readers_is_fused_and_never_stored():
    def swish(g, x):
        y = g.matmul(x, noise(16, 32))
        return y * g.map("sigmoid", y)

    plan = plan_of(("T", 16), swish)
    (product,) = nests(plan.statements)
    assert "sigmoid" in functions(product)
    assert product.writes == {plan.outputs["y"]}


def test_a_reader_that_needs_other_elements_is_not_fused():
    def mirrored(g, x):
        y = g.matmul(x, noise(16, 32))
        return y * g.flip(y, 1)

    product, reader = nests(plan_of(("T", 16), mirrored).statements)
    assert product.writes == reader.reads


def test_moves_copy_nothing_and_pieces_are_computed_in_place():
    def moved(g, x):
        y = g.slice(g.transpose(g.split_axis(x, 1, 4, 8), (0, 2, 1)), 1, 2, 4)
        return g.concat([g.map("exp", y), -y], 2)

    plan = plan_of(("T", 32), moved)
    ports = ({plan.inputs["x"]}, {plan.outputs["y"]})
    assert all((tiled.reads, tiled.writes) == ports for tiled in nests(plan.statements))


def test_a_long_history_is_written_twice_by_its_producer_and_never_moves():
    def dilated(g, x):
        return g.conv(g.map("tanh", x), noise(8, 8, 3), dilations=8, pads=[(16, 0)])

    plan = plan_of((1, 8, "T"), dilated)
    (memory,) = plan.memories
    (writer,) = (tiled for tiled in nests(plan.statements) if memory.buffer in tiled.writes)
    assert functions(writer) == {"tanh"}
    places = [shift.frame for target in writer.nest.targets for shift in target.shifts]
    assert [p.kernel.__name__ for p in places if isinstance(p, RingPlace)] == ["write_at", "second_write_at"]
    assert memory.layout.slots == 5


def test_only_the_recurrence_stays_in_its_loop_and_lanes_share_its_weights():
    plan = plan_of((1, 64, "T"), lambda g, x: lstm(g, x, 64), pooled=True)
    (loop,) = (s for s in plan.statements if isinstance(s, Loop) and s.kind == Scanning(4))
    (product,) = (tiled for tiled in nests(loop.body) if tiled.multiply_adds)
    assert product.multiply_adds == 64 * 4 * 64
    assert product.shared_calls


@pytest.mark.parametrize(("pulse", "loops"), [(2, []), (6, [OverlapAdding(6, 16, 4, 1)])])
def test_an_overlap_add_of_few_terms_is_unrolled(pulse, loops):
    plan = plan_of(("T", 16), lambda g, x: g.overlap_add(x, 0, 4), pulse)
    assert [s.kind for s in plan.statements if isinstance(s, Loop) and s.iterations] == loops


def test_scratch_is_reused_and_equal_layers_share_a_kernel():
    def layers(count):
        def build(g, x):
            for seed in range(count):
                x = g.map("tanh", g.matmul(x, noise(32, 32, seed=seed)))
            return x

        return plan_of(("T", 32), build)

    few, many = layers(3), layers(9)
    assert few.state_bytes == many.state_bytes
    assert len({tiled.calls[0].kernel for tiled in nests(many.statements)}) == 1


def test_every_kind_of_statement_prints():
    def build(g, x):
        y = g.conv(g.pad(x, 2, 2, 2, "reflect"), noise(8, 2, 3), dilations=9, pads=[(18, 0)])
        y = lstm(g, y + g.cast(g.range(0, y.shape[2]), "float32"), 8)
        return g.overlap_add(g.transpose(g.gather(np.arange(5.0), g.cast(y, "int64"), 0), (0, 2, 1)), 1, 2)

    text = printing.listing(plan_of((1, 2, "T"), build, 6))
    expected = [
        "in Scanning(",
        "in Padding(",
        "in OverlapAdding(",
        "[0] = step",
        "against 5 entries",
        "clamp(",
    ]
    assert [part for part in [*expected, "second_write_at(step, 4, 6)", "sum("] if part not in text] == []


def test_inspect_prints_each_stage(tmp_path, capsys):
    path = tmp_path / "model.nnef"
    graph_of((1, 2, "T"), lambda g, x: g.conv(x, noise(8, 2, 3))).save(path)
    signs = ["Conv", "Window", "Delay", "Delay", "sum(", "@pulsejit_step"]
    for stage, sign in zip(stages.STAGES, signs, strict=True):
        assert not cli.main(["inspect", str(path), "--pulse", "4", "--stage", stage])
        assert sign in capsys.readouterr().out
    assert cli.main(["inspect", str(path), "--stage", "assembly"])
    assert "the stages are: graph, streamable" in capsys.readouterr().err
