"""A host's parameters. Each is one element of a model's knob, but for the last, which is the bypass switch.

A value that is set does not take effect at once, which would click. It is reached along a ramp.
"""

from pulsejit_kernels.language import Float32, Int32, floats, halves, helper, pointer_to, words
from pulsejit_kernels.plugins.structures import Structure, doubles

# The kinds of parameter. From INT32 on, values are whole.
FLOAT32, FLOAT64, INT32, INT64, BOOL, BYPASS = range(6)


class Parameter(Structure):
    """What is constant."""

    key: int  # by which hosts and saved projects know it
    kind: int
    address: int  # in a stream's state
    lowest: float
    highest: float
    default: float
    decimals: int  # that are shown


class Setting(Structure):
    """A parameter's value in one instance. Only the audio thread touches the ramp."""

    shown: float  # to the user, and saved with the project
    wanted: float  # by the host, of the audio
    value: float  # where the ramp is
    goal: float  # where it ends
    frames_left: int  # until then
    loaded: float  # from a saved project that is still being read
    next_point: int  # of the host's automation in this block


class Switch(Structure):
    on: bool


@helper
def allowed(parameter: Parameter, value: float) -> float:
    """The nearest value that a parameter can have. A NaN stands for the default."""
    if value != value:
        return parameter.default
    value = min(max(value, parameter.lowest), parameter.highest)
    if parameter.kind >= INT32:
        return parameter.lowest + int(value - parameter.lowest + 0.5)
    return value


@helper
def start_ramp(parameter: Parameter, setting: Setting, frames: int) -> bool:
    """Head for the wanted value over `frames`, if it is new. Gives whether the value has a way to go."""
    wanted = setting.wanted
    if wanted != setting.goal:
        # There is nothing between two whole numbers, but the bypass switch is a cross-fade.
        setting.goal, setting.frames_left = wanted, 1 if INT32 <= parameter.kind < BYPASS else frames
    return setting.frames_left > 0


@helper
def advance(setting: Setting, frames: int) -> None:
    if frames >= setting.frames_left:
        setting.value, setting.frames_left = setting.goal, 0
    else:
        setting.value += (setting.goal - setting.value) * frames / setting.frames_left
        setting.frames_left -= frames


@helper
def store(parameter: Parameter, value: float, state: int) -> None:
    """Put a value where the model's next step reads it."""
    address = state + parameter.address
    if parameter.kind == FLOAT32:
        floats(address)[0] = Float32(value)
    elif parameter.kind == FLOAT64:
        doubles(address)[0] = value
    elif parameter.kind == INT32:
        halves(pointer_to(address))[0] = Int32(int(value))
    elif parameter.kind == INT64:
        words(address)[0] = int(value)
    elif parameter.kind == BOOL:
        Switch(address).on = value != 0
