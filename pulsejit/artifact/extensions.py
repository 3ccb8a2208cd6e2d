"""Which extensions of its architecture a processor has, by LLVM's names for them."""

from collections.abc import Iterable
from functools import cache

import llvmlite.binding as llvm

from pulsejit.artifact.machine import Machine


def present(machine: Machine, names: Iterable[str]) -> set[str]:
    """Those of `names` that the machine has.

    llvmlite cannot list a named processor's extensions. But LLVM inlines a function only into one that has
    all of its extensions, so the calls that vanish tell.
    """
    names, target = list(names), machine.target_machine()
    # LLVM's generic ARM processor has two extensions for tracing, which real ones may lack.
    without = "" if machine.x86 or machine.armv7 else "-ete,-trbe,"
    baseline = "x86-64" if machine.x86 else "generic"
    text = f'attributes #0 = {{ "target-cpu"="{machine.cpu}" "target-features"="{machine.features}" }}'
    for index, name in enumerate(names):
        text += f"""
        define void @needs{index}(ptr %p) "target-cpu"="{baseline}" "target-features"="{without}+{name}"
                "tune-cpu"="{machine.cpu}" {{
          store volatile i8 0, ptr %p
          ret void
        }}
        define void @asks{index}(ptr %p) #0 {{
          call void @needs{index}(ptr %p)
          ret void
        }}"""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(2))
        builder.getModulePassManager().run(module, builder)
        callers = (str(module.get_function(f"asks{index}")) for index in range(len(names)))
        return {name for name, caller in zip(names, callers) if "@needs" not in caller}


@cache
def widens_float16(machine: Machine) -> bool:
    """Whether one instruction does. Every ARMv8 has it."""
    return bool(present(machine, ["f16c"])) if machine.x86 else not (machine.wasm or machine.armv7)


@cache
def multiplies_bfloat16(machine: Machine) -> bool:
    """Whether one instruction adds two such products to each sum, rounding as float32 does."""
    return machine.x86 and len(present(machine, ["avx512bf16", "avx512vl"])) == 2


@cache
def byte_dot_width(machine: Machine) -> int:
    """The sums in the widest instruction that adds four products of bytes to each; 0 if there is none."""
    if machine.x86:
        found = present(machine, ["avx512vnni", "avx512vl", "avxvnni"])
        return 16 if {"avx512vnni", "avx512vl"} <= found else 8 if "avxvnni" in found else 0
    return 4 if not (machine.wasm or machine.armv7) and present(machine, ["dotprod"]) else 0


@cache
def int16_dot_width(machine: Machine) -> int:
    """The same for two products of int16, on x86."""
    found = present(machine, ["avx512bw", "avx2"])
    return 16 if "avx512bw" in found else 8 if "avx2" in found else 4
