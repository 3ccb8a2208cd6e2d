"""Opening, stepping and closing a pool's lanes at random."""

import numpy as np

from helpers.support import assert_law


def churn(program, steps=40, seed=0):
    """Lanes open, close, reset, end and step at random, each shadowed by a plain stream."""
    rng, pool, shadows = np.random.default_rng(seed), program.pool(), {}
    for _ in range(steps):
        for _ in range(rng.integers(program.lanes - len(shadows) + 1)):
            shadows[pool.open()] = program.stream()
        some = [lane for lane in shadows if rng.random() < 0.8]
        for lane in some:
            for port, twin in zip(lane.inputs, shadows[lane].inputs):
                port[...] = twin[...] = rng.standard_normal(port.shape) / 4
        pool.step(some)
        for lane in some:
            assert_law(lane.outputs, shadows[lane].step())
            fate = rng.integers(25)
            if fate == 0:
                lane.reset()
                shadows[lane].reset()
            elif fate == 1:
                lane.close()
                del shadows[lane]
