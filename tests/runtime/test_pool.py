"""Lanes: each equals a plain stream, whatever the others do."""

import pickle

import numpy as np
import pytest
from helpers.churning import churn
from helpers.models import network, noise, stepped
from helpers.random_graphs import random_graph
from helpers.support import assert_law

import pulsejit


@pytest.mark.parametrize(("pulse", "lanes", "width"), [(1, 7, 8), (3, 37, 16), (2, 5, 4)])
def test_lanes_come_and_go(pulse, lanes, width):
    program = pulsejit.compile(network(size=67), pulse, lanes=lanes, width=width)
    assert b"shared" in bytes(program.artifact.code)
    churn(program)


@pytest.mark.parametrize("seed", range(1, 18, 3))
def test_lanes_of_random_graphs(seed):
    churn(pulsejit.compile(random_graph(seed)[0], lanes=6), steps=15)


@pytest.fixture
def pool():
    return pulsejit.compile(network(size=67), 1, lanes=4).pool()


def test_lanes_end_alone_and_keep_nan_to_themselves(pool):
    signals = [noise(1, 3, length, seed=length) for length in (9, 20, 14, 20)]
    signals[3][...] = np.nan
    lanes = [pool.open() for _ in signals]
    parts = [[] for _ in signals]
    for step in range(20):
        live = [i for i, x in enumerate(signals) if step < x.shape[2]]
        for i in live:
            lanes[i].inputs[0][...] = signals[i][..., step : step + 1]
        pool.step()
        for i in live:
            parts[i].append(lanes[i].outputs[0].copy())
            parts[i] += lanes[i].flush() if step + 1 == signals[i].shape[2] else ()
    for x, pieces in zip(signals[:3], parts):
        assert_law([np.concatenate(pieces, 2)[..., 1:]], network(size=67).run(x))


def test_a_lane_pickles_as_a_stream(pool):
    lane, x = pool.open(), noise(1, 3, 30)
    stepped(lane, x)
    np.testing.assert_array_equal(stepped(pickle.loads(pickle.dumps(lane)), x), stepped(lane, x))


def test_a_default_step_follows_what_lanes_do_between_steps(pool):
    rng, shadows = np.random.default_rng(0), {}
    ended = set()
    for step in range(300):
        if len(shadows) < 4 and rng.random() < 0.2:
            shadows[pool.open()] = pool.program.stream()
        for lane in list(shadows):
            fate = rng.integers(30)
            if fate == 0:
                lane.close()
                del shadows[lane]
            elif fate == 1:
                lane.reset()
                shadows[lane].reset()
                ended.discard(lane)
            elif fate == 2 and lane not in ended:
                assert_law(lane.flush(), shadows[lane].flush())
                ended.add(lane)
            elif fate == 3:
                donor = next(iter(shadows))
                lane.restore(shadows[donor].snapshot())
                shadows[lane] = pickle.loads(pickle.dumps(shadows[donor]))
                ended = ended | {lane} if donor in ended else ended - {lane}
        live = [lane for lane in shadows if lane not in ended]
        for lane in live:
            lane.inputs[0][...] = noise(1, 3, 1, seed=4 * step + lane.index)
        pool.step()
        for lane in live:
            assert_law(lane.outputs, shadows[lane].step(lane.inputs[0]))
        assert all(lane.snapshot().steps == shadow.snapshot().steps for lane, shadow in shadows.items())


def test_part_of_a_pulse_in_one_lane_stops_them_all():
    pool, x = pulsejit.compile(network(size=67), 2, lanes=5, width=4).pool(), noise(1, 3, 1)
    lanes = [pool.open() for _ in range(3)]
    pool.step()
    lanes[2].push(x)
    with pytest.raises(pulsejit.Error, match="part of a pulse"):
        pool.step()
    lanes[2].push(x)
    pool.step()
    assert [lane.snapshot().steps for lane in lanes] == [2, 2, 3]


def test_misuse_is_explained(pool):
    lanes = [pool.open() for _ in range(4)]
    with pytest.raises(pulsejit.Error, match="pool is full"):
        pool.open()
    lanes[1].close()
    for call in (lanes[1].step, lanes[1].reset, lanes[1].close, lambda: pool.step(lanes)):
        with pytest.raises(pulsejit.Error, match="lane is closed"):
            call()
    with pytest.raises(pulsejit.Error, match="listed twice"):
        pool.step([lanes[0], lanes[0]])
    with pytest.raises(pulsejit.Error, match="this pool opened"):
        pool.step([pool.program.pool().open()])
    with pytest.raises(pulsejit.Error, match="no lanes"):
        pulsejit.compile(network()).pool()
    assert pool.open().index == 1
    assert lanes[0].snapshot().steps == 0
