"""The end of a signal: how long it was, whether the model takes that length, and how many steps remain.

    frames fed to each input --> the length --> requirements met? --> frames due on each output, steps left

A model's lengths are formulas of one number, the signal's length. Each kind comes here as a function
`of(number, length)`, such as the frames of input `number`. A C host runs `end`. `Stream.flush` runs its parts as
plain Python, so that it can say what is wrong.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Array, kernel

NONE = -1
_OfLength = Callable[[int, int], int]


@kernel
def signal_length(
    input_frames: _OfLength, pulses: Array[int], fed: Array[int], inputs: int, endless: int
) -> int:
    """The least length at which every input has the frames that it was fed, or `endless` if there is none.

    An input whose pulse is zero does not stream, and is left out.
    """
    length = 0
    for number in range(inputs):
        enough = endless if pulses[number] else length
        while length < enough:  # bisection, since frames never fall as the length grows
            middle = (length + enough) >> 1
            if input_frames(number, middle) < fed[number]:
                length = middle + 1
            else:
                enough = middle
    return length


@kernel
def first_misfit(
    input_frames: _OfLength, pulses: Array[int], fed: Array[int], inputs: int, length: int
) -> int:
    """The first input that was not fed exactly the frames of a signal of this length, or NONE.

    An empty signal always fits.
    """
    misfit, is_empty = NONE, True
    for number in range(inputs):
        if pulses[number]:
            is_empty &= fed[number] == 0
            if misfit == NONE and max(0, input_frames(number, length)) != fed[number]:
                misfit = number
    return NONE if is_empty else misfit


@kernel
def first_unmet(slack: _OfLength, requirements: int, length: int) -> int:
    """The first requirement whose slack is negative at this length, or NONE."""
    for number in range(requirements):
        if slack(number, length) < 0:
            return number
    return NONE


@kernel
def gives_nothing(
    output_frames: _OfLength, outputs: int, has_finals: bool, short_signals_raise: bool, length: int
) -> bool:
    """Whether a signal that the model does not take is simply too short to give a frame."""
    frames = 0
    for number in range(outputs):
        frames += output_frames(number, length)
    return not has_finals and (length == 0 or not (short_signals_raise or frames > 0))


@kernel
def steps_left(steps_in_all: int, steps_run: int) -> int:
    """At least one, because final outputs appear only in a step that knows the length."""
    return max(1, steps_in_all - steps_run)


@kernel
def end(
    stored_length: Array[int], steps_run: int, lead: int, endless: int,
    input_frames: _OfLength, pulses: Array[int], fed: Array[int], inputs: int,
    slack: _OfLength, requirements: int,
    output_frames: _OfLength, due: Array[int], outputs: int, has_finals: bool, short_signals_raise: bool,
    steps_in_all: _OfLength,
) -> int:  # fmt: skip
    """Store the length and the frames `due` on each output, and return the steps left. A refusal changes nothing.

    The first `lead` steps ran before the signal. Returns NONE to refuse, and 0 for a signal that `gives_nothing`.
    """
    if stored_length[0] != endless:
        return NONE
    for number in range(inputs):
        if pulses[number] and fed[number] < (steps_run - lead) * pulses[number]:
            return NONE
    length = signal_length(input_frames, pulses, fed, inputs, endless)
    if length == endless or first_misfit(input_frames, pulses, fed, inputs, length) != NONE:
        return NONE
    is_taken = first_unmet(slack, requirements, length) == NONE
    if not is_taken and not gives_nothing(output_frames, outputs, has_finals, short_signals_raise, length):
        return NONE
    stored_length[0] = length
    for number in range(outputs):
        due[number] = output_frames(number, length) if is_taken else 0
    return steps_left(steps_in_all(0, length), steps_run) if is_taken else 0
