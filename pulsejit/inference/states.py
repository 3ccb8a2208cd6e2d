"""Which outputs of a model are fed back to which inputs.

Names decide first, since they are the author's own word. The ports that are left are paired by shape and data
flow. A model keeps at least one input for its signal, and by custom that is the first.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.formats import port_names
from pulsejit.graph import Graph, dims
from pulsejit.inference.flow import MOVED, Flow
from pulsejit.inference.options import undecided

Pair = tuple[str, str]  # an input, and the output that gives its next value
_MOST_READINGS = 4


class Pairing(NamedTuple):
    sure: dict[str, str]
    readings: Sequence[dict[str, str]] = ()  # each a set of further pairs that may be right

    def decided(self) -> dict[str, str]:
        """The pairs, if nothing else might be one."""
        if self.readings:
            unsure = ", ".join(map(repr, dict.fromkeys(name for pairs in self.readings for name in pairs)))
            question = (
                f"the model does not show whether, or from which output, {unsure} is fed back as state."
            )
            raise undecided(question, [{"state": self.sure | pairs} for pairs in (*self.readings, {})])
        return self.sure


def pair_states(graph: Graph, certain: dict[str, str], excluded: Collection[str] = ()) -> Pairing:
    """`certain` are pairs that the file itself declares, and `excluded` inputs that are known to be no states."""
    if len(graph.inputs) - len(certain) < 2:
        return Pairing(dict(certain))
    search = _Search(graph, certain, excluded)
    search.pair_by_name()
    return search.pair_by_flow()


class _Search:
    def __init__(self, graph: Graph, certain: dict[str, str], excluded: Collection[str]) -> None:
        self.graph, self.flow, self.sure = graph, Flow(graph), dict(certain)
        self.inputs = [name for name in graph.inputs if name not in certain and name not in excluded]
        self.outputs = [name for name in graph.outputs if name not in certain.values()]
        self.has_time = not all(wire.fact.concrete for wire in graph.inputs.values())
        self.namesakes = port_names.namesakes(self.inputs, self.outputs)

    def _take(self, source: str, output: str) -> None:
        self.sure[source] = output
        self.inputs.remove(source)
        self.outputs.remove(output)

    def _fits(self, source: str, output: str) -> bool:
        takes, gives = self.graph.inputs[source].fact, self.graph.outputs[output].fact
        alike = takes.concrete and (takes.dtype, takes.rank) == (gives.dtype, gives.rank)
        return alike and all(map(dims.may_match, takes.shape, gives.shape))

    def _is_first(self, source: str) -> bool:
        """Whether custom makes this input the signal. A time axis marks the signal better."""
        return not self.has_time and source == self.inputs[0] and not port_names.is_memory(source)

    def _acts_as_state(self, source: str, output: str) -> bool:
        """A state affects some other output, and its next value is affected by the signal, or counts."""
        others = (sources for name, sources in self.flow.sources.items() if name != output)
        updated = bool(self.flow.sources[output] - {source}) or self.flow.accumulates(source, output)
        return updated and any(source in sources for sources in others)

    def pair_by_name(self) -> None:
        # From the last input on, so that the first is left for the signal if all have namesakes.
        for says_state in (True, False):
            for source in reversed(self.inputs.copy()):
                output, said = self.namesakes.get(source, ("", None))
                if (
                    said is not says_state
                    or len(self.inputs) == 1
                    or not self.graph.inputs[source].fact.concrete
                ):
                    continue
                if says_state:
                    self._require_fit(source, output)
                    if len(self.outputs) > 1 or not self.has_time:
                        self._take(source, output)
                elif len(self.outputs) > 1 and self._may_pair(source, output) and not self._is_first(source):
                    self._take(source, output)

    def _require_fit(self, source: str, output: str) -> None:
        if not self._fits(source, output):
            takes, gives = self.graph.inputs[source].fact, self.graph.outputs[output].fact
            question = (
                f"{source!r}, {takes}, is named as a state, but {output!r} gives {gives}. A state must come back "
                "as it went in: if it has an open length, set that with shapes=. Or else it is no state."
            )
            raise undecided(question, [{"state": self.sure}])

    def _may_pair(self, source: str, output: str) -> bool:
        worded = port_names.is_signal(source) or port_names.is_signal(output)
        return self._fits(source, output) and not worded and self._acts_as_state(source, output)

    def _is_possible(self, source: str, output: str) -> bool:
        if not self._may_pair(source, output):
            return False
        if port_names.is_memory(source) or port_names.is_memory(output) or self.flow.is_by_product(output):
            return True
        if source in self.namesakes:
            return self.namesakes[source].output == output
        if self._is_first(source) or source not in self.flow.sources[output]:
            return False
        if self.flow.accumulates(source, output):
            return True
        return not self.has_time and output != self.outputs[0]

    def pair_by_flow(self) -> Pairing:
        while (most := min(len(self.inputs), len(self.outputs)) - 1) > 0:
            possible = [(i, o) for i in self.inputs for o in self.outputs if self._is_possible(i, o)]
            tests = (self._moved_along, self._only_named_fit, self._only_fit, self._nearest_and_in_order)
            for test in tests:
                if found := [
                    pair for pair in possible if not self._is_first(pair[0]) and test(pair, possible)
                ]:
                    break
            else:
                return Pairing(self._in_port_order(), self._readings(possible, most) if possible else ())
            found.sort(key=lambda pair: not self.flow.is_by_product(pair[1]))
            for pair in found[:most]:
                self._take(*pair)
        return Pairing(self._in_port_order())

    def _readings(self, possible: list[Pair], most: int) -> list[dict[str, str]]:
        """First the ports in their order, then each of a few possible pairs with whichever others still fit."""

        def greedily(pairs: Iterable[Pair]) -> dict[str, str]:
            chosen: dict[str, str] = {}
            for source, output in pairs:
                if source not in chosen and output not in chosen.values() and len(chosen) < most:
                    chosen[source] = output
            return chosen

        in_order = greedily((i, o) for i in self.inputs[1:] for o in self.outputs[1:] if self._fits(i, o))
        readings = [in_order] if in_order else []
        for first in possible[:_MOST_READINGS]:
            if (reading := greedily([first, *possible])) not in readings:
                readings.append(reading)
        return readings

    def _in_port_order(self) -> dict[str, str]:
        return {name: self.sure[name] for name in self.graph.inputs if name in self.sure}

    def _moved_along(self, pair: Pair, possible: list[Pair]) -> bool:
        """A cache is shifted into its successor, and a loop's carry comes out where it went in."""
        moved = [(i, o) for i, o in _rivals(pair, possible) if self.flow.distances(i).get(o) == MOVED]
        return moved == [pair]

    def _only_named_fit(self, pair: Pair, possible: list[Pair]) -> bool:
        memories = {rival: sum(map(port_names.is_memory, rival)) for rival in _rivals(pair, possible)}
        return memories.pop(pair) > max(memories.values(), default=0)

    def _only_fit(self, pair: Pair, possible: list[Pair]) -> bool:
        source, output = pair
        fitting = [
            name for name in self.inputs if self._fits(name, output) and not port_names.is_signal(name)
        ]
        if (
            _rivals(pair, possible) != [pair]
            or fitting != [source]
            or source not in self.flow.sources[output]
        ):
            return False
        # Any two single numbers share a shape, so a knob and a score would.
        return np.prod(self.graph.inputs[source].shape) > 1 or self.flow.accumulates(source, output)

    def _nearest_and_in_order(self, pair: Pair, possible: list[Pair]) -> bool:
        """Among states of one shape. Neither sign is enough alone: a biquad's two states cross over."""
        source, output = pair
        sources = [
            name for name in self.inputs if any(i == name and self._fits(i, output) for i, _ in possible)
        ]
        outputs = [
            name for name in self.outputs if any(o == name and self._fits(source, o) for _, o in possible)
        ]
        if not 1 < len(sources) == len(outputs) or sources.index(source) != outputs.index(output):
            return False
        distances = {(i, o): self.flow.distances(i).get(o) for i, o in _rivals(pair, possible)}
        own = distances.pop(pair)
        return own is not None and all(other is None or own < other for other in distances.values())


def _rivals(pair: Pair, possible: list[Pair]) -> list[Pair]:
    """The possible pairs that have a port in common with this one, itself included."""
    return [(source, output) for source, output in possible if source == pair[0] or output == pair[1]]
