"""Threads that share a pool."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.embedded_models import amp, pulses_for
from helpers.support import assert_law

import pulsejit
from pulsejit import Error, UsageError
from pulsejit.serving import Front

PATIENCE = 60  # seconds before a lost wake-up counts as a hang


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16, lanes=8)


def in_background(function, *arguments):
    threads = ThreadPoolExecutor(1)
    future = threads.submit(function, *arguments)
    threads.shutdown(wait=False)
    return future


class Held:
    """A front whose first batch waits until `release`, so that a test decides who is in the second."""

    def __init__(self, program, before_second=lambda: None):
        self.front, self.sizes = Front(program.pool()), []
        self.pulse = pulses_for(program, 1)[0][0]
        running, self._go, real = threading.Event(), threading.Event(), self.front.pool.step

        def step(lanes):
            self.sizes.append(len(lanes))
            running.set()
            assert self._go.wait(PATIENCE)
            if len(self.sizes) == 2:
                before_second()
            real(lanes)

        self.front.pool.step = step
        self.first = in_background(self.front.step, self.front.open(), self.pulse)
        assert running.wait(PATIENCE)

    def queue(self, lane, pulse):
        future = in_background(self.front.step, lane, pulse)
        while lane not in self.front._requests and not future.done():
            self._go.wait(0.001)
        return future

    def release(self):
        self._go.set()
        self.first.result(PATIENCE)


def test_lanes_that_come_and_go_equal_plain_streams(program):
    front = Front(program.pool())

    def serve(seed):
        lane, plain = front.open(), program.stream()
        for pulses in pulses_for(program, 5 + 13 * (seed % 7), seed=seed):
            assert_law(front.step(lane, *pulses), plain.step(*pulses))
        assert_law(lane.flush(), plain.flush())
        lane.close()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(serve, range(28), timeout=PATIENCE))
    assert front.steps == 4 * sum(5 + 13 * index for index in range(7))
    assert not front.pool.lanes


def test_waiting_callers_share_a_batch_and_errors_reach_only_their_own(program):
    held = Held(program)
    good, wrong, closed, flushed = (
        [held.front.open() for _ in range(4)],
        *(held.front.open() for _ in range(3)),
    )
    flushed.flush()
    futures = [held.queue(lane, held.pulse * index) for index, lane in enumerate(good)]
    failing = {
        "takes shape": held.queue(wrong, held.pulse[0]),
        "closed": held.queue(closed, held.pulse),
        "flushed": held.queue(flushed, held.pulse),
    }
    closed.close()
    with pytest.raises(UsageError, match="in use on another thread"):
        held.front.step(good[0], held.pulse)
    held.release()
    for index, future in enumerate(futures):
        assert_law(future.result(PATIENCE), program.stream().step(held.pulse * index))
    for message, future in failing.items():
        with pytest.raises(UsageError, match=message):
            future.result(PATIENCE)
    assert held.sizes == [1, 4]
    assert_law(held.front.step(wrong, held.pulse), program.stream().step(held.pulse))


def test_a_lane_closed_at_the_last_moment_fails_alone(program):
    held = Held(program, before_second=lambda: lanes[0].close())
    lanes = [held.front.open() for _ in range(2)]
    closed, other = (held.queue(lane, held.pulse) for lane in lanes)
    held.release()
    assert "closed" in str(closed.exception(PATIENCE))
    assert_law(other.result(PATIENCE), program.stream().step(held.pulse))


def test_an_interrupted_batch_wakes_everyone(program):
    def interrupt():
        raise KeyboardInterrupt

    held = Held(program, before_second=interrupt)
    futures = [held.queue(held.front.open(), held.pulse) for _ in range(3)]
    held.release()
    errors = [type(future.exception(PATIENCE)) for future in futures]
    assert (errors.count(KeyboardInterrupt), errors.count(Error)) == (1, 2)
    assert np.any(held.front.step(held.front.open(), held.pulse))


def test_foreign_lanes_are_refused(program):
    with pytest.raises(UsageError, match="takes a pool"):
        Front(program)
    for lane in (program.stream(), program.pool().open(), None):
        with pytest.raises(UsageError, match="this front's pool"):
            Front(program.pool()).step(lane)
