"""Stepping from the user's own Numba code."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from helpers.embedded_models import amp, many_ports, pulses_for, table_limited

import pulsejit
from pulsejit import UsageError
from pulsejit.embedding import borrow, step


@numba.njit(nogil=True)
def render(stream, pulses):
    results = np.empty_like(pulses)
    for index in range(len(pulses)):
        stream.inputs[0][...] = pulses[index]
        step(stream)
        results[index] = stream.outputs[0]
    return results


def noise(program, steps, seed=0):
    return np.array(pulses_for(program, steps, seed=seed))[:, 0]


@pytest.mark.parametrize("function", [render, render.py_func], ids=["compiled", "plain"])
def test_borrowed_streams_on_threads_equal_plain_ones(function):
    program = pulsejit.compile(amp(), 16)

    def check(seed):
        pulses, stream, plain = noise(program, 200, seed), program.stream(), program.stream()
        with borrow(stream) as lent:
            results = function(lent, pulses)
        np.testing.assert_array_equal(results, [plain.step(pulse)[0].copy() for pulse in pulses])
        np.testing.assert_array_equal(stream.flush()[0], plain.flush()[0])

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(check, range(4)))


def test_ports_of_different_types():
    @numba.njit(nogil=True)
    def once(stream, gain, tokens, features):
        stream.inputs[0][...], stream.inputs[1][...], stream.inputs[2][...] = gain, tokens, features
        step(stream)

    program = pulsejit.compile(many_ports(), 4)
    stream, plain = program.stream(), program.stream()
    with borrow(stream) as lent:
        for pulses in pulses_for(program, 3):
            once(lent, *pulses)
            np.testing.assert_equal(lent.outputs, plain.step(*pulses))


def test_a_loan_keeps_everything_alive_and_then_ends():
    with borrow(pulsejit.compile(amp(), 16).stream()) as lent:
        gc.collect()
        assert render(lent, np.ones((3, 1, 1, 16), np.float32)).any()
    gc.collect()
    with pytest.raises(UsageError, match="only while it is lent"):
        render(lent, np.ones((3, 1, 1, 16), np.float32))


def test_misuse_is_refused():
    program = pulsejit.compile(amp(), 16)
    stream = program.stream()
    with borrow(stream) as lent:
        with pytest.raises(UsageError, match="in use"):
            stream.reset()
        with pytest.raises(UsageError, match="not a global"):
            numba.njit(lambda: step(lent))()
    stream.flush()
    for wrong, message in ((stream, "flushed"), (program, "takes a stream")):
        with pytest.raises(UsageError, match=message), borrow(wrong):
            pass


def test_a_table_limits_the_steps():
    program = pulsejit.compile(table_limited(), 4)
    with borrow(program.stream()) as lent:
        render(lent, noise(program, 10))
        with pytest.raises(UsageError, match="as long as"):
            render(lent, noise(program, 1))


def test_importing_changes_no_setting_of_numba():
    script = """
import os, numba
def settings():
    return {key: repr(value) for key, value in vars(numba.config).items() if key.isupper()}, dict(os.environ)
before = settings()
import pulsejit, pulsejit.embedding, pulsejit.audio.live
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
