"""The structures of VST3 that the kernels read or write, after its C header, and those of our own objects.

An object begins with a pointer to its methods, of which the first three are those of `FUnknown`. Only the methods of
the host's objects are spelled out here. The exporter makes the tables of ours.
"""

from collections.abc import Callable

from pulsejit_kernels.language import Array, Int32
from pulsejit_kernels.plugins.effect import Effect, Model
from pulsejit_kernels.plugins.structures import Structure

OK, FALSE = Int32(0), Int32(1)  # the results that are the same on every system
MONO, STEREO = 1 << 19, 0b11  # speaker arrangements
COMPONENT, PROCESSOR, CONTROLLER, CONTEXT_REQUIREMENTS = range(4)  # the faces of an instance
FACE_COUNT = 4


class StreamMethods(Structure):
    query_interface: int
    add_ref: int
    release: int
    read: Callable[["Stream", int, Int32, int], Int32]
    write: Callable[["Stream", int, Int32, int], Int32]


class Stream(Structure):
    methods: StreamMethods


class QueueMethods(Structure):
    query_interface: int
    add_ref: int
    release: int
    parameter_id: Callable[["Queue"], Int32]
    point_count: Callable[["Queue"], Int32]
    point: Callable[["Queue", Int32, int, int], Int32]


class Queue(Structure):
    """The automation of one parameter in one block."""

    methods: QueueMethods


class ChangesMethods(Structure):
    query_interface: int
    add_ref: int
    release: int
    queue_count: Callable[["Changes"], Int32]
    queue: Callable[["Changes", Int32], Queue]


class Changes(Structure):
    methods: ChangesMethods


class ProcessSetup(Structure):
    mode: Int32
    sample_size: Int32
    longest_block: Int32
    rate: float


class BusBuffers(Structure):
    channel_count: Int32
    silence_flags: int
    channels: Array[int]


class ProcessData(Structure):
    mode: Int32
    sample_size: Int32
    frames: Int32
    input_count: Int32
    output_count: Int32
    inputs: BusBuffers
    outputs: BusBuffers
    changes: Changes


class Record(Structure):
    """Constant bytes, such as a `ParameterInfo`, that a host asks for a copy of."""

    address: int
    size: int


class Interface(Structure):
    """An identifier that an object answers to."""

    id: int
    face: int


class Factory(Structure):
    """The one object that a library has from the start. It is constant, and describes the plug-in."""

    methods: int
    model: Model
    no_interface: Int32  # these results are COM's on Windows
    invalid_argument: Int32
    not_implemented: Int32
    class_id: int
    factory_interfaces: Interface  # each list ends with a null identifier
    instance_interfaces: Interface
    face_methods: Array[int]
    factory_info: Record
    class_infos: Record  # a `PClassInfo`, a `PClassInfo2` and a `PClassInfoW`
    bus_infos: Record  # of the input, then of the output
    parameter_infos: Record
    input_channels: int  # at first, and at most
    output_channels: int


class Instance(Structure):
    """One object is the component, the processor and the controller. Its faces follow it in memory."""

    references: int
    factory: Factory
    effect: Effect
    faces: "Face"
    input_channels: int
    output_channels: int


class Face(Structure):
    """An instance as one of its interfaces, which is what a host holds."""

    methods: int
    instance: Instance
