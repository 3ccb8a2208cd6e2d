"""What the length of a signal means for its stream: whether it is legal, and when everything is out."""

from collections.abc import Sequence

from pulsejit.artifact import formula
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError


def _value(value: formula.Formula, length: int) -> int:
    return int(formula.evaluate(value, {"length": length}))


def longest(artifact: Artifact) -> tuple[int, str] | None:
    """The greatest length that the model's tables allow, and why."""
    found = [
        (formula.solve(("*", slack, -1), "length", 1) - 1, reason)
        for slack, exact, reason in artifact.requirements
        if not exact and _value(slack, formula.ENDLESS) < 0
    ]
    return min(found, default=None)


def unmet(artifact: Artifact, length: int) -> str | None:
    """Why the whole-signal model has no output at this length, if it has none."""
    for slack, exact, reason in artifact.requirements:
        if _value(slack, length) < 0 or (exact and _value(slack, length)):
            return reason
    return None


def gives_nothing(artifact: Artifact, length: int) -> bool:
    """Whether a signal that the model does not take is simply too short to give a frame."""
    if any(port.final for port in artifact.outputs):
        return False
    return length == 0 or not (artifact.crops or any(port.total_frames(length) for port in artifact.outputs))


def can_end(artifact: Artifact) -> bool:
    ports = [port for port in artifact.inputs + artifact.outputs if port.frames]
    return bool(artifact.streamed) and all(port.length is not None for port in ports)


def signal_length(artifact: Artifact, totals: Sequence[int]) -> int:
    """The time symbol's value, from the frames that each streamed input has had."""
    ports = artifact.streamed
    if not can_end(artifact):
        raise UsageError("this model was saved already pulsed, with no lengths, so it cannot be flushed")
    length = max(formula.solve(port.length, "length", total) for port, total in zip(ports, totals))
    for port, total in zip(ports, totals):
        if port.total_frames(length) != total and any(totals):
            fed = ", ".join(f"{port.name!r} has {total}" for port, total in zip(ports, totals))
            raise UsageError(
                f"the inputs' frames ({fed}) are not one signal: {port.name!r} needs {port.total_frames(length)}"
            )
    return length


def steps_in_all(artifact: Artifact) -> formula.Formula:
    """How many turns take in every frame and bring out every real one, as a formula of "length"."""

    def turns(frames: formula.Formula, pulse: int) -> formula.Formula:
        return "//", ("+", frames, pulse - 1), pulse

    fed = [("+", artifact.lead, turns(port.total, port.frames)) for port in artifact.streamed]
    drained = [turns(("+", delay, end), pulse) for pulse, delay, end in artifact.horizons]
    return formula.greatest([*fed, *drained])


def last_step(artifact: Artifact, length: int) -> int:
    return _value(steps_in_all(artifact), length)


def steps_allowed(artifact: Artifact, length: int | None) -> int:
    """The turn by which a signal of at most `length` has no whole pulse left."""
    if length is None:
        return formula.ENDLESS
    return artifact.lead + min(port.total_frames(length) // port.frames for port in artifact.streamed)


def steady_step(artifact: Artifact) -> int:
    """The turn from which all that a step gives is real frames."""
    if not artifact.streamed or not all(port.frames for port in artifact.outputs):
        return formula.ENDLESS
    return artifact.lead + max(-(-port.delay // port.frames) for port in artifact.outputs)
