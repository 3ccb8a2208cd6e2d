"""What the length of a signal means for its stream: whether it is legal, and when everything is out."""

from collections.abc import Callable, Sequence

from pulsejit_kernels import ending

from pulsejit.artifact import formula
from pulsejit.artifact.artifact import Artifact
from pulsejit.errors import UsageError


def _value(value: formula.Formula, length: int) -> int:
    return int(formula.evaluate(value, {"length": length}))


def _by_number(formulas: Sequence[formula.Formula]) -> Callable[[int, int], int]:
    """As the kernels of `ending` take formulas. Here those run as plain Python."""
    return lambda number, length: _value(formulas[number], length)


def longest(artifact: Artifact) -> tuple[int, str] | None:
    """The greatest length that the model's tables allow, and why."""
    found = [
        (formula.solve(("*", slack, -1), "length", 1) - 1, reason)
        for slack, exact, reason in artifact.requirements
        if not exact and _value(slack, formula.ENDLESS) < 0
    ]
    return min(found, default=None)


def slacks(artifact: Artifact) -> list[formula.Formula]:
    """For each requirement, a formula of "length" that is negative where it is not met."""
    return [("min", slack, ("*", slack, -1)) if exact else slack for slack, exact, _ in artifact.requirements]


def unmet(artifact: Artifact, length: int) -> str | None:
    """Why the whole-signal model has no output at this length, if it has none."""
    number = ending.first_unmet(_by_number(slacks(artifact)), len(artifact.requirements), length)
    return None if number == ending.NONE else artifact.requirements[number][2]


def gives_nothing(artifact: Artifact, length: int) -> bool:
    """Whether a signal that the model does not take is simply too short to give a frame."""
    ports = artifact.outputs
    frames, has_finals = _by_number([port.total for port in ports]), any(port.final for port in ports)
    return ending.gives_nothing(frames, len(ports), has_finals, artifact.short_signals_raise, length)


def can_end(artifact: Artifact) -> bool:
    ports = [port for port in artifact.inputs + artifact.outputs if port.frames]
    return bool(artifact.streamed) and all(port.length is not None for port in ports)


def signal_length(artifact: Artifact, totals: Sequence[int]) -> int:
    """The time symbol's value, from the frames that each streamed input has had."""
    ports = artifact.streamed
    if not can_end(artifact):
        raise UsageError("this model was saved already pulsed, with no lengths, so it cannot be flushed")
    frames, pulses = _by_number([port.length or 0 for port in ports]), [port.frames for port in ports]
    length = ending.signal_length(frames, pulses, [*totals], len(ports), formula.ENDLESS)
    misfit = ending.first_misfit(frames, pulses, [*totals], len(ports), length)
    if misfit != ending.NONE:
        fed = ", ".join(f"{port.name!r} has {total}" for port, total in zip(ports, totals))
        needs = f"{ports[misfit].name!r} needs {ports[misfit].total_frames(length)}"
        raise UsageError(f"the inputs' frames ({fed}) are not one signal: {needs}")
    return length


def steps_in_all(artifact: Artifact) -> formula.Formula:
    """How many steps take in every frame and bring out every real one, as a formula of "length"."""

    def steps(frames: formula.Formula, pulse: int) -> formula.Formula:
        return "//", ("+", frames, pulse - 1), pulse

    fed = [("+", artifact.lead, steps(port.total, port.frames)) for port in artifact.streamed]
    drained = [steps(("+", delay, end), pulse) for pulse, delay, end in artifact.horizons]
    return formula.greatest([*fed, *drained])


def steps_left(artifact: Artifact, length: int, steps_run: int) -> int:
    return ending.steps_left(_value(steps_in_all(artifact), length), steps_run)


def steps_allowed(artifact: Artifact, length: int | None) -> int:
    """The step by which a signal of at most `length` has no whole pulse left."""
    if length is None:
        return formula.ENDLESS
    return artifact.lead + min(port.total_frames(length) // port.frames for port in artifact.streamed)


def steady_step(artifact: Artifact) -> int:
    """The step from which all that a step gives is real frames."""
    if not artifact.streamed or not all(port.frames for port in artifact.outputs):
        return formula.ENDLESS
    return artifact.lead + max(-(-port.delay // port.frames) for port in artifact.outputs)
