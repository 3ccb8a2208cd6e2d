"""Running LLVM: link the library under the generated code, optimise, and emit an object."""

import weakref

import llvmlite.binding as llvm
from llvmlite import ir

from pulsejit.artifact.machine import WIDTHS, Machine
from pulsejit.codegen.library import Part, kernel_ir


def parsed(code: str | bytes, machine: Machine, context: llvm.ContextRef) -> llvm.ModuleRef:
    """From IR text or bitcode."""
    module = (llvm.parse_assembly if isinstance(code, str) else llvm.parse_bitcode)(code, context)
    # The collector finalises a cycle in any order, and a context must outlive its modules.
    weakref.finalize(module, id, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_machine().target_data)
    return module


def optimized(generated: ir.Module | str, machine: Machine, part: Part = "step") -> llvm.ModuleRef:
    context = llvm.create_context()
    module = parsed(str(generated), machine, context)
    width = WIDTHS[0] if part == "plugins" else machine.width  # those have no vectors, so one copy serves all
    module.link_in(parsed(kernel_ir(width, part), machine, context))
    for function in module.functions:
        if function.name.startswith("kernel."):
            function.linkage = "internal"
    module.verify()  # LLVM's passes assume a valid module, and abort on another
    # Tiles are already vectors and already unrolled; LLVM's own attempts would only add code.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    target = machine.target_machine()
    # Inlining a nest makes its operand calls direct, and the next round inlines those. Only then is
    # anything worth simplifying.
    for _ in range(2):
        early = llvm.create_new_module_pass_manager()
        early.add_always_inliner_pass()
        early.run(module, llvm.create_pass_builder(target, tuning))
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def object_code(module: llvm.ModuleRef, machine: Machine) -> bytes:
    return machine.target_machine().emit_object(module)
