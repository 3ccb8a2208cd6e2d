"""The adapter's code for a machine, from the cache or else compiled. Only adapters and exports wait for it."""

from functools import cache as memoize
from typing import NamedTuple

from pulsejit.artifact import cache
from pulsejit.artifact.machine import Machine
from pulsejit.runtime.native import NativeAdapter


class AdapterCode(NamedTuple):
    bitcode: bytes
    code: bytes  # an object file


@memoize
def adapter_code(machine: Machine) -> AdapterCode:
    key = cache.key("adapter", machine)
    if entry := cache.read(key):
        return AdapterCode(**{label: bytes(blob) for label, blob in entry[1].items()})
    from pulsejit.codegen import adapter, backend

    module = backend.optimized(adapter.generate(machine), machine, "adapter")
    compiled = AdapterCode(module.as_bitcode(), backend.object_code(module, machine))
    cache.write(key, {}, compiled._asdict())
    return compiled


@memoize
def native_adapter(machine: Machine) -> NativeAdapter:
    return NativeAdapter(adapter_code(machine).code, machine)
