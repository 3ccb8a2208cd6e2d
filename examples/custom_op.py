"""An op of your own. Its expansion gives it shapes, a reference, a streaming rule and kernels.

python examples/custom_op.py
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

import pulsejit


@dataclass(frozen=True)
class Limiter(pulsejit.Composite):
    """Keeps [batch, channel, time] under `ceiling`, turning down `reach` samples ahead of each peak."""

    ceiling: float
    reach: int

    def expand(self, graph: Any, x: Any) -> Any:
        span = 2 * self.reach + 1
        peak = graph.pool("max", graph.map("abs", x), [span], pads=[(self.reach, self.reach)])
        return x * self.ceiling / graph.map("max", peak, self.ceiling)


if __name__ == "__main__":
    graph = pulsejit.Graph()
    graph.output("limited", graph.add(Limiter(ceiling=0.5, reach=24), graph.input("audio", (1, 1, "T"))))
    program = pulsejit.compile(graph, pulse=64, rate=48000)

    loud = np.random.default_rng(0).standard_normal((1, 1, 1000), np.float32)
    stream = program.stream()
    parts = [stream.push(block)[0] for block in np.array_split(loud, 7, axis=-1)]
    limited = np.concatenate([*parts, stream.flush()[0]], axis=-1)

    np.testing.assert_allclose(limited, graph.run(loud)[0], atol=1e-6)
    print(f"peak {np.abs(limited).max():.2f}, delay {program.outputs[0].delay_ms} ms")
