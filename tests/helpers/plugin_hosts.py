"""Hosts for LADSPA and VST3 in ctypes, written from the published headers. They share no code with the exporter."""

import ctypes as c
import io
import platform
import shutil
import struct
import sys
import uuid
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

needs_linker = pytest.mark.skipif(
    sys.platform != "linux" or not (find_spec("ziglang") or shutil.which("cc")),
    reason="needs Linux, and the link extra or a C compiler",
)
POINTER, INT, DOUBLE = c.c_void_p, c.c_int32, c.c_double


def in_blocks(process, audio, block):
    """The joined results of `process` on each block of [channel, time] audio."""
    return np.hstack([process(audio[:, at : at + block]) for at in range(0, audio.shape[1], block)])


class _Hint(c.Structure):
    _fields_ = (("flags", c.c_int), ("lower", c.c_float), ("upper", c.c_float))


class _Descriptor(c.Structure):
    _fields_ = (
        ("id", c.c_ulong),
        ("label", c.c_char_p),
        ("properties", c.c_int),
        *((name, c.c_char_p) for name in ("name", "maker", "copyright")),
        ("port_count", c.c_ulong),
        ("kinds", c.POINTER(c.c_int)),
        ("names", c.POINTER(c.c_char_p)),
        ("hints", c.POINTER(_Hint)),
        ("data", POINTER),
        ("instantiate", c.CFUNCTYPE(POINTER, POINTER, c.c_ulong)),
        ("connect_port", c.CFUNCTYPE(None, POINTER, c.c_ulong, POINTER)),
        ("activate", c.CFUNCTYPE(None, POINTER)),
        ("run", c.CFUNCTYPE(None, POINTER, c.c_ulong)),
        *((name, POINTER) for name in ("run_adding", "set_run_adding_gain", "deactivate")),
        ("cleanup", c.CFUNCTYPE(None, POINTER)),
    )


def _default(hint):
    shares = {0x40: 0, 0x80: 0.25, 0xC0: 0.5, 0x100: 0.75, 0x140: 1}
    flag = hint.flags & 0x3C0
    if flag in shares:
        return hint.lower + shares[flag] * (hint.upper - hint.lower)
    return {0x200: 0, 0x240: 1, 0x280: 100, 0x2C0: 440}[flag]


class Ladspa:
    """One active instance. `controls` has an array of one value for each control port, by name."""

    def __init__(self, path, rate=48000):
        self.find = c.CDLL(str(path), c.RTLD_GLOBAL).ladspa_descriptor
        self.find.restype, self.find.argtypes = c.POINTER(_Descriptor), [c.c_ulong]
        self.descriptor = plugin = self.find(0).contents
        self.handle = plugin.instantiate(c.addressof(plugin), rate)
        if not self.handle:
            raise OSError("the plug-in declined")
        ports = range(plugin.port_count)
        self.inputs, self.outputs = ([n for n in ports if plugin.kinds[n] == kind] for kind in (0x9, 0xA))
        self.controls = {}
        for port in ports:
            if plugin.kinds[port] & 0x4:
                value = self.controls[plugin.names[port].decode()] = np.float32(
                    [_default(plugin.hints[port])]
                )
                plugin.connect_port(self.handle, port, value.ctypes.data)
        self.reset()

    def reset(self):
        self.descriptor.activate(self.handle)

    def set(self, name, value):
        self.controls[name][0] = value

    @property
    def latency(self):
        self.process(np.zeros((len(self.inputs), 0)))
        return int(self.controls["latency"][0])

    def process(self, audio, in_place=False):
        heard = np.array(audio, "f", order="C")
        played = heard if in_place else np.full((len(self.outputs), audio.shape[1]), np.nan, "f")
        for port, channel in zip(self.inputs + self.outputs, [*heard, *played], strict=True):
            self.descriptor.connect_port(self.handle, port, channel.ctypes.data)
        self.descriptor.run(self.handle, audio.shape[1])
        return played

    def close(self):
        self.descriptor.cleanup(self.handle)


def interface_id(text):
    return uuid.UUID(text).bytes_le if sys.platform == "win32" else uuid.UUID(text).bytes


UNKNOWN = interface_id("0000000000000000C000000000000046")
COMPONENT = interface_id("E831FF31F2D54301928EBBEE25697802")
PROCESSOR = interface_id("42043F99B7DA453CA569E79D9AAEC33D")
CONTROLLER = interface_id("DCD7BBE37742448DA874AACC979C759E")
_ARRANGEMENTS = {1: 1 << 19, 2: 0b11, 6: 0b111111}


def method(target, slot, *arguments, result=INT):
    """Of an object, by its place in the table. Its arguments are ints, floats, or else pointers."""
    kinds = [{int: INT, float: DOUBLE}.get(type(argument), POINTER) for argument in arguments]
    address = c.cast(target, c.POINTER(c.POINTER(POINTER)))[0][slot]
    function = c.CFUNCTYPE(result, POINTER, *kinds)(address)
    return lambda: function(target, *arguments)


def call(*arguments, **options):
    return method(*arguments, **options)()


class _HostObject:
    """`methods` follow those of FUnknown, which no plug-in needs to call. Each is (function, result, *arguments)."""

    def __init__(self, *methods):
        self.functions = [
            c.CFUNCTYPE(result, POINTER, *kinds)(function) for function, result, *kinds in methods
        ]
        self.table = (POINTER * (3 + len(methods)))(
            0, 0, 0, *(c.cast(each, POINTER) for each in self.functions)
        )
        self.pointer = c.cast(c.pointer(c.pointer(self.table)), POINTER)


def _stream(file):
    """It passes at most 11 bytes at a time, as a host's may."""

    def read(_, buffer, size, passed):
        content = file.read(min(size, 11))
        c.memmove(buffer, content, len(content))
        passed[0] = len(content)
        return 0

    def write(_, buffer, size, passed):
        passed[0] = file.write(c.string_at(buffer, min(size, 11)))
        return 0

    return _HostObject(*((function, INT, POINTER, INT, c.POINTER(INT)) for function in (read, write)))


def _queue(key, points):
    def point(_, index, frame, value):
        frame[0], value[0] = points[index]
        return 0

    return _HostObject(
        (lambda _: key, INT),
        (lambda _: len(points), INT),
        (point, INT, INT, c.POINTER(INT), c.POINTER(DOUBLE)),
    )


class _Bus(c.Structure):
    _fields_ = (("count", INT), ("silence", c.c_uint64), ("channels", c.POINTER(POINTER)))


class _ProcessData(c.Structure):
    _fields_ = (
        *((name, INT) for name in ("mode", "sample_size", "frames", "input_count", "output_count")),
        *((name, c.POINTER(_Bus)) for name in ("inputs", "outputs")),
        *((name, POINTER) for name in ("changes", "output_changes", "events", "output_events", "context")),
    )


def block_of(heard, played, changes=None):
    """A pointer to the `ProcessData` of two arrays of [channel, time]."""
    buses = [
        _Bus(len(side), 0, (POINTER * len(side))(*(row.ctypes.data for row in side)))
        for side in (heard, played)
    ]
    count = int(heard.size > 0)  # a host that only sends parameters has no buses
    return c.pointer(_ProcessData(0, 0, heard.shape[1], count, count, *map(c.pointer, buses), changes))


def _wide(content):
    return content.decode("utf-16-le").partition("\0")[0]


class Vst3:
    """One active instance. `parameters` has (id, steps, default, flags) by name."""

    def __init__(self, bundle, rate=48000, channels=(1, 1)):
        bundle = Path(bundle)
        library = c.CDLL(
            str(bundle / "Contents" / f"{platform.machine()}-linux" / f"{bundle.stem}.so"), c.RTLD_GLOBAL
        )
        library.ModuleEntry.restype, library.GetPluginFactory.restype = c.c_bool, POINTER
        assert library.ModuleEntry(None)
        self.factory, info, self.component = (
            library.GetPluginFactory(),
            c.create_string_buffer(116),
            POINTER(),
        )
        assert call(self.factory, 5, 0, info) == 0
        self.class_id, self.name = info.raw[:16], info.raw[52:].partition(b"\0")[0].decode()
        assert call(self.factory, 6, self.class_id, COMPONENT, c.byref(self.component)) == 0
        assert call(self.component, 3, None) == 0
        self.processor, self.controller = self.query(PROCESSOR), self.query(CONTROLLER)
        self.parameters, self.points, self.channels = {}, {}, channels
        for index in range(call(self.controller, 8)):
            info = c.create_string_buffer(792)
            assert call(self.controller, 9, index, info) == 0
            key, title, _, _, steps, default, _, flags = struct.unpack("I256s256s256sidii", info.raw)
            self.parameters[_wide(title)] = key, steps, default, flags
        if not self.arrange(*channels) or call(self.processor, 7, struct.pack("3id", 0, 0, 512, rate)):
            raise OSError("the plug-in declined")
        self.reset()

    def query(self, interface, face=None):
        found = POINTER()
        assert call(face or self.component, 0, interface, c.byref(found)) == (0 if found else -1)
        return found.value

    def arrange(self, *channels):
        inputs, outputs = (c.byref(c.c_uint64(_ARRANGEMENTS[count])) for count in channels)
        return call(self.processor, 3, inputs, 1, outputs, 1) == 0

    def reset(self):
        for face, slot, on in (
            (self.processor, 8, 0),
            (self.component, 11, 0),
            (self.component, 11, 1),
            (self.processor, 8, 1),
        ):
            assert call(face, slot, on) == 0

    @property
    def latency(self):
        return call(self.processor, 6)

    def set(self, name, value, frame=0):
        """With the next block."""
        key = self.parameters[name][0]
        self.points.setdefault(key, []).append(
            (frame, call(self.controller, 13, key, float(value), result=DOUBLE))
        )

    def get(self, name):
        key = self.parameters[name][0]
        return call(self.controller, 12, key, call(self.controller, 14, key, result=DOUBLE), result=DOUBLE)

    def shown(self, name, share):
        text = c.create_string_buffer(256)
        assert call(self.controller, 10, self.parameters[name][0], float(share), text) == 0
        return _wide(text.raw)

    def typed(self, name, text):
        share = DOUBLE()
        failed = call(
            self.controller, 11, self.parameters[name][0], f"{text}\0".encode("utf-16-le"), c.byref(share)
        )
        return None if failed else share.value

    def process(self, audio, in_place=False):
        heard = np.array(audio, "f", order="C")
        played = heard if in_place else np.full((self.channels[1], audio.shape[1]), np.nan, "f")
        queues, self.points = [_queue(*item) for item in self.points.items()], {}
        changes = _HostObject(
            (lambda _: len(queues), INT), (lambda _, n: queues[n].pointer.value, POINTER, INT)
        )
        assert call(self.processor, 9, block_of(heard, played, changes.pointer)) == 0
        return played

    def save(self):
        stream = _stream(file := io.BytesIO())
        assert call(self.component, 13, stream.pointer) == 0
        return file.getvalue()

    def load(self, content):
        stream = _stream(io.BytesIO(content))
        return call(self.component, 12, stream.pointer) == 0

    def close(self):
        assert [call(face, 2) for face in (self.processor, self.controller, self.component)] == [2, 1, 0]
