"""`IEditController`: the parameters, as a host shows them. It gives each as a number from 0 to 1."""

from pulsejit_kernels.language import Array, Int32, helper, kernel
from pulsejit_kernels.plugins.knobs import BOOL, INT32, Parameter, allowed
from pulsejit_kernels.plugins.numerals import read_number, read_switch, write_number, write_switch
from pulsejit_kernels.plugins.saved_knobs import index_of
from pulsejit_kernels.plugins.structures import Int16
from pulsejit_kernels.plugins.vst3_component import copy_record
from pulsejit_kernels.plugins.vst3_interfaces import FALSE, OK, Face


@helper
def plain(parameter: Parameter, share: float) -> float:
    """In the knob's own units. VST3 gives each whole value an equal part of the range."""
    span = parameter.highest - parameter.lowest
    if parameter.kind >= INT32:
        return allowed(parameter, parameter.lowest + share * (span + 1) - 0.5)
    return allowed(parameter, parameter.lowest + share * span)


@helper
def _normalised(parameter: Parameter, value: float) -> float:
    return (allowed(parameter, value) - parameter.lowest) / (parameter.highest - parameter.lowest)


@kernel
def get_parameter_info(face: Face, index: Int32, info: int) -> Int32:
    factory = face.instance.factory
    if not 0 <= index < factory.model.parameter_count:
        return factory.invalid_argument
    return copy_record(factory.parameter_infos[index], info)


@kernel
def get_param_string_by_value(face: Face, key: Int32, share: float, text: Array[Int16]) -> Int32:
    model = face.instance.factory.model
    index = index_of(model, key)
    if index < 0:
        return FALSE
    parameter = model.parameters[index]
    if parameter.kind >= BOOL:
        write_switch(text, plain(parameter, share) != 0)
    else:
        write_number(text, plain(parameter, share), parameter.decimals)
    return OK


@kernel
def get_param_value_by_string(face: Face, key: Int32, text: Array[Int16], share: Array[float]) -> Int32:
    model = face.instance.factory.model
    index = index_of(model, key)
    if index < 0:
        return FALSE
    understood, value = read_switch(text) if model.parameters[index].kind >= BOOL else read_number(text)
    if understood:
        share[0] = _normalised(model.parameters[index], value)
    return OK if understood else FALSE


@kernel
def normalized_param_to_plain(face: Face, key: Int32, share: float) -> float:
    model = face.instance.factory.model
    index = index_of(model, key)
    return plain(model.parameters[index], share) if index >= 0 else share


@kernel
def plain_param_to_normalized(face: Face, key: Int32, value: float) -> float:
    model = face.instance.factory.model
    index = index_of(model, key)
    return _normalised(model.parameters[index], value) if index >= 0 else value


@kernel
def get_param_normalized(face: Face, key: Int32) -> float:
    effect = face.instance.effect
    index = index_of(effect.model, key)
    return _normalised(effect.model.parameters[index], effect.settings[index].shown) if index >= 0 else 0.0


@kernel
def set_param_normalized(face: Face, key: Int32, share: float) -> Int32:
    """The audio does not follow this, which may lag behind automation. The host also sends the value with a block."""
    effect = face.instance.effect
    index = index_of(effect.model, key)
    if index < 0:
        return FALSE
    effect.settings[index].shown = plain(effect.model.parameters[index], share)
    return OK


@kernel
def create_view() -> int:
    """There is no window, so the host draws its own controls."""
    return 0
