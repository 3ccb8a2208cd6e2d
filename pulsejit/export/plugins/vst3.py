"""The tables of a VST3 plug-in: its identifiers, the records that hosts ask for, and each interface's methods.

The methods themselves are the `vst3_` kernels of `pulsejit_kernels.plugins`. Each table is in the header's order.
"""

import struct
import uuid
from collections.abc import Callable, Mapping
from importlib.metadata import version

from llvmlite import ir
from pulsejit_kernels.plugins import knobs
from pulsejit_kernels.plugins import vst3_component as component
from pulsejit_kernels.plugins import vst3_controller as controller
from pulsejit_kernels.plugins import vst3_interfaces as interfaces
from pulsejit_kernels.plugins import vst3_processor as processor

from pulsejit.errors import UsageError
from pulsejit.export.library.objects import ObjectFile
from pulsejit.export.plugins.description import MAKER, Description
from pulsejit.export.plugins.parameters import Parameter
from pulsejit.export.plugins.tables import Tables
from pulsejit.runtime.port_layout import channels

_UNKNOWN = "00000000-0000-0000-C000-000000000046"
_FACTORY_INTERFACES = {
    _UNKNOWN: 0,
    "7A4D811C-5211-4A1F-AED9-D2EE0B43BF9F": 0,  # IPluginFactory
    "0007B650-F24B-4C0B-A464-EDB9F00B2ABB": 0,  # IPluginFactory2
    "4555A2AB-C123-4E57-9B12-291036878931": 0,  # IPluginFactory3
}
_INSTANCE_INTERFACES = {
    _UNKNOWN: interfaces.COMPONENT,
    "22888DDB-156E-45AE-8358-B34808190625": interfaces.COMPONENT,  # IPluginBase
    "E831FF31-F2D5-4301-928E-BBEE25697802": interfaces.COMPONENT,
    "42043F99-B7DA-453C-A569-E79D9AAEC33D": interfaces.PROCESSOR,
    "DCD7BBE3-7742-448D-A874-AACC979C759E": interfaces.CONTROLLER,
    "2A654303-EF76-4E3D-95B5-FE83730EF6D0": interfaces.CONTEXT_REQUIREMENTS,
}
_RESULTS = {"no_interface": -1, "invalid_argument": 2, "not_implemented": 3}
_COM_RESULTS = {"no_interface": 0x80004002, "invalid_argument": 0x80070057, "not_implemented": 0x80004001}
_ENTRY_AND_EXIT = {
    "linux": ("ModuleEntry", "ModuleExit"),
    "apple": ("bundleEntry", "bundleExit"),
    "windows": ("InitDll", "ExitDll"),
}
_UNICODE, _MANY_INSTANCES, _DEFAULT_ACTIVE = 1 << 4, 0x7FFFFFFF, 1
_CAN_AUTOMATE, _IS_BYPASS = 1, 1 << 16
_INFINITE_TAIL = 0xFFFFFFFF  # a model may remember anything, so hosts must not stop it in a silence
_INTERFACE_VERSION = "VST 3.7.0"


def _text(text: str, size: int, encoding: str = "utf-8") -> bytes:
    """A field of `size` bytes, which ends in a null. A text that is too long is cut between two characters."""
    cut = text.encode(encoding, errors="replace")[: size - len("\0".encode(encoding))]
    return cut.decode(encoding, errors="ignore").encode(encoding).ljust(size, b"\0")


def _wide_text(text: str, characters: int) -> bytes:
    return _text(text, 2 * characters, "utf-16-le")


def _class_infos(class_id: bytes, name: str) -> list[bytes]:
    """A `PClassInfo`, a `PClassInfo2` and a `PClassInfoW`."""
    start = class_id + struct.pack("<i", _MANY_INSTANCES) + _text("Audio Module Class", 32)

    def full(text: Callable[[str, int], bytes]) -> bytes:
        origin = b"".join(text(each, 64) for each in (MAKER, version("pulsejit"), _INTERFACE_VERSION))
        return start + text(name, 64) + struct.pack("<I", 0) + _text("Fx", 128) + origin

    return [start + _text(name, 64), full(_text), full(_wide_text)]


def _bus_info(direction: int, name: str) -> bytes:
    """Of a main audio bus. An instance fills in the channels."""
    return struct.pack("<3i256siI", 0, direction, 0, _wide_text(name, 128), 0, _DEFAULT_ACTIVE)


def _parameter_info(parameter: Parameter) -> bytes:
    span, title = parameter.highest - parameter.lowest, _wide_text(parameter.name, 128)
    steps, default = int(span) * parameter.whole, (parameter.default - parameter.lowest) / span
    flags = _CAN_AUTOMATE | _IS_BYPASS * (parameter.kind == knobs.BYPASS)
    return struct.pack("<I256s256s256sidii", parameter.key, title, title, b"", steps, default, 0, flags)


def _widest_buses(description: Description) -> tuple[int, int]:
    """The channels of the input and of the output. A mono model runs on each side of a stereo track."""
    inputs, outputs = channels(description.source), channels(description.sink)
    if max(inputs, outputs) > 2:
        raise UsageError(
            f"a VST3 plug-in is mono or stereo, but this model takes {inputs} channels and gives {outputs}; "
            'export it to a .so with format="ladspa" (--format ladspa)'
        )
    return 2 if outputs == 1 else inputs, 2


class _Vst3Tables(Tables):
    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self.com = description.artifact.machine.system == "windows"
        self.results = _COM_RESULTS if self.com else _RESULTS

    def identifier(self, value: uuid.UUID) -> bytes:
        """COM stores the first three groups of an identifier with their low bytes first."""
        return value.bytes_le if self.com else value.bytes

    def answer(self, result: int) -> ir.Value:
        return self.function(component.constant, result)

    def methods(self, *methods: Callable[..., object] | int) -> ir.Value:
        """Of a face of an instance. A number stands for a method that always gives it."""
        every = (component.query_interface, component.add_ref, component.release, *methods)
        return self.addresses(
            [self.answer(each) if isinstance(each, int) else self.function(each) for each in every]
        )

    def records(self, *contents: bytes) -> ir.Value:
        return self.structures(
            interfaces.Record,
            *({"address": self.data(content), "size": len(content)} for content in contents),
        )

    def interface_list(self, faces: Mapping[str, int]) -> ir.Value:
        entries = [
            {"id": self.data(self.identifier(uuid.UUID(id))), "face": face} for id, face in faces.items()
        ]
        return self.structures(interfaces.Interface, *entries, {"id": 0, "face": 0})

    def face_methods(self) -> ir.Value:
        ok, not_implemented = interfaces.OK, self.results["not_implemented"]
        of_component = self.methods(
            ok,  # initialize
            ok,  # terminate
            not_implemented,  # getControllerClassId: the same object is the controller
            not_implemented,  # setIoMode
            component.get_bus_count,
            component.get_bus_info,
            not_implemented,  # getRoutingInfo
            component.activate_bus,
            component.switch,
            component.set_state,
            component.get_state,
        )
        of_processor = self.methods(
            processor.set_bus_arrangements,
            processor.get_bus_arrangement,
            processor.can_process_sample_size,
            processor.get_latency_samples,
            processor.setup_processing,
            component.switch,
            processor.process_block,
            _INFINITE_TAIL,
        )
        of_controller = self.methods(
            ok,  # initialize
            ok,  # terminate
            ok,  # setComponentState: the component has read it already
            ok,  # setState: a controller with no window has none of its own
            ok,  # getState
            len(self.description.parameters),
            controller.get_parameter_info,
            controller.get_param_string_by_value,
            controller.get_param_value_by_string,
            controller.normalized_param_to_plain,
            controller.plain_param_to_normalized,
            controller.get_param_normalized,
            controller.set_param_normalized,
            ok,  # setComponentHandler
            controller.create_view,
        )
        of_context_requirements = self.methods(0)  # it needs neither tempo nor position
        return self.addresses([of_component, of_processor, of_controller, of_context_requirements])

    def factory(self) -> ir.Value:
        description, class_id = self.description, self.identifier(self.description.identifier)
        input_channels, output_channels = _widest_buses(description)
        methods = [
            self.function(component.query_factory),
            self.answer(1),  # addRef: the factory is never freed
            self.answer(1),  # release
            self.function(component.get_factory_info),
            self.answer(1),  # countClasses
            self.function(component.get_class_info, 0),
            self.function(component.create_instance),
            self.function(component.get_class_info, 1),
            self.function(component.get_class_info, 2),
            self.answer(interfaces.OK),  # setHostContext
        ]
        return self.structures(
            interfaces.Factory,
            {
                "methods": self.addresses(methods),
                "model": self.model,
                **self.results,
                "class_id": self.data(class_id),
                "factory_interfaces": self.interface_list(_FACTORY_INTERFACES),
                "instance_interfaces": self.interface_list(_INSTANCE_INTERFACES),
                "face_methods": self.face_methods(),
                "factory_info": self.records(
                    struct.pack("<64s256s128si", MAKER.encode(), b"", b"", _UNICODE)
                ),
                "class_infos": self.records(*_class_infos(class_id, description.name)),
                "bus_infos": self.records(_bus_info(0, "Input"), _bus_info(1, "Output")),
                "parameter_infos": self.records(*map(_parameter_info, description.parameters)),
                "input_channels": input_channels,
                "output_channels": output_channels,
            },
        )


def object_file(description: Description) -> ObjectFile:
    tables = _Vst3Tables(description)
    factory, (entry, exit) = tables.factory(), _ENTRY_AND_EXIT[description.artifact.machine.system]
    tables.function(component.get_plugin_factory, factory, export="GetPluginFactory")
    tables.function(component.enter_module, factory, export=entry)
    tables.function(component.constant, 1, export=exit)
    return tables.object_file()
