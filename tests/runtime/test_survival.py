"""Streams survive what hosts do: bad samples, Ctrl-C, hanging up, and running out of memory."""

import itertools
import signal
import sys
import threading

import numpy as np
import pytest
from helpers.embedded_models import amp, signals_for

import pulsejit
from pulsejit import Error, Graph
from pulsejit.runtime import states


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16, lanes=2)


def test_an_adapter_takes_nan_and_infinity_as_zero_and_counts_them(program):
    (clean,), places = signals_for(program, 100), [3, 15, 16, 70]
    clean[..., places] = 0
    spoiled = clean.astype(float)
    spoiled[..., places] = np.nan, np.inf, -np.inf, 1e300
    adapter = program.adapter()
    heard = np.concatenate([adapter.process(block)[0] for block in np.array_split(spoiled, 7, 2)], 2)
    np.testing.assert_array_equal(heard, program.adapter().process(clean)[0])
    assert adapter.replaced_samples == 4 and np.isnan(spoiled[..., 3])

    moved = program.adapter()
    moved.stream.restore(adapter.stream.snapshot())
    adapter.reset()
    assert (moved.replaced_samples, adapter.replaced_samples) == (4, 0)
    assert np.isnan(program.stream().push(spoiled)[0][..., -1])  # the model's own meaning


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("way", ["push", "whole pulse", "flush", "adapter", "step", "pool"])
def test_ctrl_c_at_any_moment_loses_no_output_unsaid(program, way):
    """A real signal arrives at a random time in a loop. It may cost a reset, but never frames or the stream."""
    adapter, pool = program.adapter(), program.pool()
    stream = adapter.stream if way == "adapter" else pool.open()
    block = np.ones((1, 1, 16 if way in ("whole pulse", "step") else 37), np.float32)
    rng, size = np.random.default_rng(0), block.shape[2]

    def loop(progress):
        # Python lets no signal in between the return of a Python function and the next line.
        while way in ("push", "whole pulse"):
            stream.push(block)
            progress[0] += size
        while way == "adapter":
            adapter.process(block)
            progress[0] += size
        while way == "flush":
            stream.reset()
            progress[0] = 0
            stream.flush()
            progress[0] = 1
        while True:
            stream.step(block) if way == "step" else pool.step()

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(300):
            progress = [0]
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(5e-5, 5e-4))
                loop(progress)
            try:
                snapshot = stream.snapshot()
            except Error as error:
                assert "interrupted" in str(error) and way not in ("step", "pool")
                with pytest.raises(Error, match="call reset"):
                    stream.push(block)
            else:
                if way == "flush":
                    assert (snapshot.length is not None) == progress[0]
                elif way not in ("step", "pool"):
                    assert stream.engine.totals() == progress
            stream.reset()
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("warm", [False, True], ids=["first step", "later step"])
def test_a_lane_may_close_at_any_line_of_its_pools_step(program, warm):
    (pulse,) = signals_for(program, 16)
    for moment in itertools.count():
        pool, alone = program.pool(), program.stream()
        staying, leaving = pool.open(), pool.open()
        for _ in range(warm):
            pool.step(), alone.step()
        staying.inputs[0][...] = pulse
        closer, lines = threading.Thread(target=leaving.close), itertools.count()

        def trace(frame, event, _, closer=closer, lines=lines, moment=moment):
            if event == "line" and next(lines) == moment:
                closer.start()
                closer.join()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            pool.step()
        finally:
            sys.settrace(previous)
        np.testing.assert_allclose(staying.outputs[0], alone.step(pulse)[0], atol=2e-6)
        if not closer.ident:
            break
        assert pool.lanes == [staying]
        with pytest.raises(Error, match="closed"):
            leaving.step(pulse)
    assert moment > 10


def test_running_out_of_memory_is_an_error_that_harms_nothing(program, monkeypatch):
    def refuse(size):
        raise MemoryError

    g = Graph()
    g.output("y", g.input("x", ("T",)) * 2)
    unloaded, pool = pulsejit.compile(g), program.pool()
    with monkeypatch.context() as patch:
        patch.setattr(states, "allocate", refuse)
        for call in (unloaded.stream, program.stream, program.adapter, program.pool, pool.open):
            with pytest.raises(Error, match="not enough memory"):
                call()
    assert unloaded.stream().step([2])[0] == 4 and pool.open().index == 0
