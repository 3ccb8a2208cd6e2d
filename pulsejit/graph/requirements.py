"""Requirements on the length of a signal.

A reader or a pass often has to choose: which branch an If takes, whether a slice is clamped, whether a table
is long enough. It chooses as for a long signal, and states for which lengths the choice is right. `graph.run`
raises on any other length, and the scheduler hands the requirements on to streams and exports.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pulsejit.errors import ModelError, UsageError
from pulsejit.graph import dims
from pulsejit.graph.dims import Dim
from pulsejit.graph.envelopes import Interval


@dataclass(frozen=True)
class Requirement:
    """`slack` must be zero if `exact`, and otherwise at least zero. `reason` is a clause that names the node."""

    slack: Dim
    exact: bool
    reason: str

    @property
    def margin(self) -> Dim:
        """A dim that is negative just where the requirement is broken."""
        return dims.minimum(self.slack, -self.slack) if self.exact else self.slack

    def holds(self, within: Mapping[str, Interval] | None = None) -> bool:
        """Whether it is proved for all values of the symbols, or for those `within` the given ranges."""
        low, high = dims.bounds(self.slack, within=within)
        return low >= 0 and (high == 0 or not self.exact)

    def substitute(self, values: Mapping[str, Dim]) -> "Requirement":
        return replace(self, slack=dims.substitute(self.slack, values))


class Requiring:
    """The part of a graph that knows for which lengths it is the model."""

    def __init__(self) -> None:
        super().__init__()
        self.requirements: list[Requirement] = []

    def require(self, slack: Dim, reason: str, exact: bool = False) -> None:
        """Take only the lengths at which `slack` is at least zero, or with `exact` is zero.

        At any other length, the error gives `reason`.

        Example:

            graph.require(x.shape[2] - 100, "the signal needs 100 frames")
        """
        requirement = Requirement(dims.dim(slack), exact, reason)
        if requirement.holds():
            return
        if isinstance(requirement.slack, int):
            raise ModelError(f"the model does not take these sizes: {reason}")
        self.adopt_requirements([requirement])

    def assume(self, value: Dim, reason: str) -> Dim:
        """The form that `value` has for long signals. The lengths at which it has another are not taken."""
        long = dims.when_long(dims.dim(value))
        self.require(value - long, reason, exact=True)
        return long

    def adopt_requirements(self, requirements: Iterable[Requirement]) -> None:
        """Take on those of another graph, whose symbols mean the same."""
        known = {(own.slack, own.exact) for own in self.requirements}
        self.requirements += [new for new in requirements if (new.slack, new.exact) not in known]

    def take_requirements(self, body: "Requiring") -> None:
        """Move those of a loop's body here. Only the outermost graph's are checked."""
        self.adopt_requirements(body.requirements)
        body.requirements = []

    def bind_requirements(self, values: Mapping[str, Dim]) -> None:
        """Replace symbols. Raises if that leaves a requirement broken."""
        requirements, self.requirements = self.requirements, []
        for requirement in requirements:
            self.require(dims.substitute(requirement.slack, values), requirement.reason, requirement.exact)

    def check_requirements(self, values: Mapping[str, int]) -> None:
        for requirement in self.requirements:
            if not requirement.substitute(values).holds():
                sizes = ", ".join(f"{name} = {values[name]}" for name in values)
                raise UsageError(f"the graph cannot run with {sizes}: {requirement.reason}")
