"""Print the kernels as LLVM IR, tidied but with their loops as written.

Numba's own optimiser would vectorise and unroll for unknown sizes. Turning it off is process-wide,
as are LLVM's options, so this runs in a process of its own.
"""

import os
import sys


def library(width: str) -> str:
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", PULSEJIT_KERNEL_WIDTH=width)
    import llvmlite.binding as llvm

    from pulsejit_kernels import calling, intrinsics, nests, status, streaming  # noqa: F401

    module = llvm.parse_assembly("")
    for name, kernel in intrinsics.KERNELS.items():
        (signature,) = kernel.signatures
        part = llvm.parse_assembly(kernel.inspect_llvm(signature))
        for function in part.functions:
            if function.name == kernel.overloads[signature].fndesc.mangled_name:
                function.name = f"kernel.{name}"
            elif not function.is_declaration:
                function.linkage = "internal"
        for variable in part.global_variables:
            variable.linkage = "internal"
        module.link_in(part)

    # Only loops of constant length are unrolled, and those fully.
    options = ("threshold=1000000", "runtime=false", "allow-partial=false", "allow-peeling=false")
    for option in options:
        llvm.set_option("", f"-unroll-{option}")
    machine = llvm.Target.from_default_triple().create_target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    for _ in range(3):
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.add_loop_unroll_pass()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    return str(module)


if __name__ == "__main__":
    sys.stdout.write(library(sys.argv[1]))
