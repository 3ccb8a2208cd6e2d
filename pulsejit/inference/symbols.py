"""Which of the extents that a model leaves open is time. The others are batches, and become 1."""

from collections.abc import Callable, Collection, Mapping, Sequence

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats import port_names
from pulsejit.graph import Fact, Graph, dims
from pulsejit.inference.axes import is_extended, works_along
from pulsejit.inference.options import Options, undecided

_MOST_TRIALS = 8  # each reads the model again


class Symbols:
    """The symbols in the shapes of `inputs`. `read` gives the model's graph under further options."""

    def __init__(self, inputs: Mapping[str, Fact], read: Callable[[Options], Graph]) -> None:
        self.inputs, self.read = inputs, read
        self.all = self.within(inputs)

    def within(self, ports: Collection[str]) -> list[str]:
        extents = (extent for name, fact in self.inputs.items() if name in ports for extent in fact.shape)
        return list(dict.fromkeys(symbol for extent in extents for symbol in sorted(dims.symbols(extent))))

    def leads(self, symbol: str) -> bool:
        """Whether it stands where a batch usually does: on the first of several axes."""
        return any(fact.rank > 1 and fact.axis_with(symbol) == 0 for fact in self.inputs.values())

    def has_open_signal(self) -> bool:
        """Whether the first input has an open extent that neither stands nor is named as a batch does."""
        return not all(
            self.leads(symbol) or port_names.is_batch(symbol) for symbol in self.within([*self.inputs][:1])
        )

    def reading(self, time: Sequence[str]) -> Options:
        """The options under which the symbols of `time` are one and the same, and all others are 1."""
        ones = {symbol: 1 for symbol in self.all if symbol not in time}
        options: Options = {"dims": ones} if ones else {}
        if len(time) > 1:
            values = ones | dict.fromkeys(time, dims.symbol(time[0] if time[0].isidentifier() else "T"))
            shapes = {
                name: [dims.substitute(d, values) for d in fact.shape] for name, fact in self.inputs.items()
            }
            options["shapes"] = {name: tuple(shape) for name, shape in shapes.items() if dims.symbols(*shape)}
        return options

    def attempt(self, options: Options) -> Graph | None:
        try:
            return self.read(options)
        except ModelError:
            return None

    def time(self, states: Collection[str], chosen: str | None, is_calls: Callable[[], bool]) -> list[str]:
        """The symbols that stand for time: none, one, or one for each of several inputs.

        `states` are the inputs known so far to be states, and `chosen` the user's own symbol=. `is_calls` says
        whether the model is known to be called again and again, so that it need have no time axis.
        """
        shared = [
            symbol for symbol in self.within(states) if self.leads(symbol)
        ]  # a batch of signal and state
        candidates = [
            symbol
            for symbol in self.within(self.inputs.keys() - set(states))
            if symbol == chosen
            or port_names.is_time(symbol)
            or not (self._is_batch(symbol) or symbol in shared)
        ]
        if len(candidates) > _MOST_TRIALS:
            candidates = [s for s in candidates if s == chosen or port_names.is_time(s) or not self.leads(s)]
        if len(candidates) == 1 and not self.leads(candidates[0]) and len(self.inputs) - len(states) == 1:
            return candidates
        shown = [s for s in candidates if s == chosen or port_names.is_time(s) or self._is_worked_along(s)]
        if not shown and (not candidates or is_calls()):
            return []
        inner = [symbol for symbol in candidates if symbol not in shown and not self.leads(symbol)]
        for group in (shown + inner, shown or inner or candidates):
            if len(group) == 1 or (group and self._are_one(group)):
                return group
        readings = [self.reading([symbol]) for symbol in group]
        if self._in_separate_inputs(group):
            readings.insert(0, self.reading(group))
        ports = ", ".join(f"{name}: {fact}" for name, fact in self.inputs.items() if not fact.concrete)
        raise undecided(f"the model does not show which of the unbound symbols is time ({ports}).", readings)

    def _is_batch(self, symbol: str) -> bool:
        """A lone N may count samples."""
        return port_names.is_batch(symbol) or (
            symbol in ("N", "n") and len(self.all) > 1 and self.leads(symbol)
        )

    def _is_worked_along(self, symbol: str) -> bool:
        if (graph := self.attempt(self.reading([symbol]))) is not None:
            return works_along(graph, symbol)
        # A length may be readable only as a number. A batch could not be 2 while the other batches are 1.
        return (
            not self.leads(symbol)
            and self.attempt({"dims": dict.fromkeys(self.all, 1) | {symbol: 2}}) is not None
        )

    def _in_separate_inputs(self, group: Collection[str]) -> bool:
        return all(len(dims.symbols(*fact.shape) & set(group)) < 2 for fact in self.inputs.values())

    def _are_one(self, group: Sequence[str]) -> bool:
        """Whether the model makes sense only if these lengths are equal."""
        if not self._in_separate_inputs(group):
            return False
        together = self.reading(group)
        return self.attempt(together) is not None and self.attempt({"dims": together.get("dims", {})}) is None

    def require_no_open_cache(
        self, states: Mapping[str, str], time: Sequence[str], at_one: Graph | None
    ) -> None:
        """An open extent of a state may be its batch, or the length of a cache, which only the user knows.

        A batch cannot be 2 while the signal's is 1, unless it is broadcast to the outputs. A length can.
        `at_one` is the model with all of them at 1, if it can be read so.
        """
        in_signals = self.within(self.inputs.keys() - states.keys())
        places = {
            symbol: (name, self.inputs[name].axis_with(symbol) or 0)
            for name in states
            for symbol in self.within([name])
            if port_names.is_time(symbol) or not (port_names.is_batch(symbol) or symbol in in_signals)
        }
        lengths = [symbol for symbol in places if port_names.is_time(symbol)]
        if places and not lengths and at_one is not None:
            lengths = self._cache_lengths(places, time, at_one, states.values())
        if lengths:
            name, axis = places[lengths[0]]
            raise UsageError(
                f"the model leaves the length of state {name!r} open, on axis {axis} of {self.inputs[name]}. "
                "Give the length that its authors use with shapes= or dims="
            )

    def _cache_lengths(
        self,
        places: Mapping[str, tuple[str, int]],
        time: Sequence[str],
        at_one: Graph,
        fed_back: Collection[str],
    ) -> list[str]:
        def at_two(group: Collection[str]) -> Graph | None:
            options = self.reading(time)
            return self.attempt({**options, "dims": options["dims"] | dict.fromkeys(group, 2)})

        def results(graph: Graph) -> list[Fact]:
            return [wire.fact for name, wire in graph.outputs.items() if name not in fed_back]

        extended = [symbol for symbol, place in places.items() if is_extended(at_one, *place)]
        if extended and at_two(extended) is not None:
            return extended
        # Caches that are laid out alike, as keys and values are, can only grow together.
        groups: dict[tuple[int, int], list[str]] = {}
        for symbol, (name, axis) in places.items():
            groups.setdefault((self.inputs[name].rank, axis), []).append(symbol)
        for group in groups.values():
            if (graph := at_two(group)) is not None and results(graph) == results(at_one):
                return group
        return []
