"""The generated part of a plug-in: constant structures, and a C function for each kernel that a host calls."""

import re
import typing
from collections.abc import Callable, Sequence
from dataclasses import asdict

from llvmlite import ir
from pulsejit_kernels.language import Float32, Int32, symbol
from pulsejit_kernels.plugins import effect, knobs
from pulsejit_kernels.plugins.structures import Structure, fields_of

from pulsejit.artifact.artifact import Port
from pulsejit.codegen import backend
from pulsejit.codegen.library import I8, I32, I64, POINTER, VOID, declare, define, stack
from pulsejit.export.library.interface import Interface
from pulsejit.export.library.objects import ObjectFile, object_file
from pulsejit.export.library.support import supported_ir
from pulsejit.export.plugins.description import Description
from pulsejit.runtime.audio_ports import interleaving
from pulsejit.runtime.port_layout import channels

Field: typing.TypeAlias = float | ir.Value  # a number, or the address of a constant or a function

_LIBRARY = "library"  # the prefix of the C library's functions, which stay hidden inside a plug-in
_NUMBERS: dict[object, ir.Type] = {
    bool: I8, Int32: I32, int: I64, Float32: ir.FloatType(), float: ir.DoubleType(), type(None): VOID,
}  # fmt: skip


def _typed(annotation: object, value: Field) -> ir.Value:
    """An address stays a pointer even where a kernel takes it as an `int`. In memory they are the same."""
    return value if isinstance(value, ir.Value) else _NUMBERS.get(annotation, I64)(value)


class Tables:
    def __init__(self, description: Description) -> None:
        self.description, self.module, self.exports = description, ir.Module("plugin"), list[str]()
        self._library = Interface(description.artifact, _LIBRARY).module
        self.model = self._model()

    def _constant(self, value: ir.Constant) -> ir.Value:
        variable = ir.GlobalVariable(self.module, value.type, self.module.get_unique_name("plugin.table"))
        variable.initializer, variable.global_constant, variable.linkage = value, True, "internal"
        variable.align, variable.type = 8, POINTER
        return variable

    def data(self, content: bytes) -> ir.Value:
        return self._constant(ir.ArrayType(I8, len(content))(bytearray(content)))

    def text(self, text: str) -> ir.Value:
        return self.data(text.encode(errors="replace") + b"\0")

    def addresses(self, values: Sequence[ir.Value]) -> ir.Value:
        return self._constant(ir.Constant.literal_struct(values))

    def structures(self, structure: type[Structure], *items: dict[str, Field]) -> ir.Value:
        """An array of them. Each item has a value for each field."""
        fields = fields_of(structure).items()
        rows = [[_typed(kind, item[name]) for name, (kind, _) in fields] for item in items]
        return self.addresses([ir.Constant.literal_struct(row) for row in rows])

    def function(self, kernel: Callable[..., object], *bound: Field, export: str | None = None) -> ir.Value:
        """A C function that calls a kernel. `bound` are the kernel's first arguments, and the host gives the rest.

        The host may give more than the kernel takes, since on every 64-bit system the caller clears them away.
        """
        annotations = list(typing.get_type_hints(kernel).values())
        *kinds, returned = [_NUMBERS.get(annotation, POINTER) for annotation in annotations]
        name, attributes = (export, ["external"]) if export else (f"plugin.{kernel.__name__}", [])
        self.exports += [export] if export else []
        b = define(self.module, name, returned, kinds[len(bound) :], *attributes)
        result = stack(b, I64, 1)  # Numba's slot for a result, and for an exception that never comes
        arguments = [result, result, *map(_typed, annotations, bound), *b.function.args]
        b.call(declare(self.module, symbol(kernel), I32, [POINTER, POINTER, *kinds]), arguments)
        if returned == VOID:
            b.ret_void()
        else:
            b.ret(b.load(result, typ=returned))
        return b.function

    def _side(self, ports: Sequence[Port], audio: Port) -> ir.Value:
        interleaved = interleaving(audio) > 1
        place = {"port_count": len(ports), "port": ports.index(audio)}
        return self.structures(
            effect.Side, {**place, "channels": channels(audio), "interleaved": int(interleaved)}
        )

    def _model(self) -> ir.Value:
        description, artifact = self.description, self.description.artifact
        fields: dict[str, Field] = {
            "calloc": declare(self.module, "calloc", POINTER, [I64, I64]),
            "free": declare(self.module, "free", VOID, [POINTER]),
            "supported": declare(self.module, f"{_LIBRARY}_supported", I32, []),
            "source": self._side(artifact.inputs, description.source),
            "sink": self._side(artifact.outputs, description.sink),
            "parameters": self.structures(
                knobs.Parameter,
                *(
                    {**asdict(each), "key": each.key, "decimals": each.decimals}
                    for each in description.parameters
                ),
            ),
            "parameter_count": len(description.parameters),
        }
        for name in fields_of(effect.Model):
            if name not in fields:  # the others are the C library's functions of the same names
                kind = self._library.get_global(f"{_LIBRARY}_{name}").ftype
                fields[name] = declare(self.module, f"{_LIBRARY}_{name}", kind.return_type, kind.args)
        return self.structures(effect.Model, fields)

    def object_file(self) -> ObjectFile:
        artifact = self.description.artifact
        code = str(backend.optimized(self.module, artifact.machine, "plugins"))
        # A host calls in before it learns that its processor will not do, so this code must run on any.
        cpu, features = ("x86-64", "+sse2") if artifact.machine.x86 else ("generic", "+neon")
        baseline = rf'\g<0> "target-cpu"="{cpu}" "target-features"="{features}"'
        code = re.sub(r"^attributes #\d+ = \{", baseline, code, flags=re.MULTILINE)
        modules = [code, str(self._library), supported_ir(f"{_LIBRARY}_supported", artifact.machine)]
        return object_file(modules, artifact, self.exports)
