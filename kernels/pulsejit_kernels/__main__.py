"""Print the kernels as LLVM IR, tidied but with their loops as written.

Numba's own optimiser would vectorise and unroll for unknown sizes. Turning it off is process-wide,
as are LLVM's options, so this runs in a process of its own. The arguments are a vector width and a part:
`step`, which every compile needs, or `adapter` or `plugins`, which are built only when they are first used.
"""

import os
import sys

import llvmlite.binding as llvm


def _compiled(part: str) -> llvm.ModuleRef:
    """Numba and the kernels read the environment as they are imported, so that happens only now."""
    import numba
    from numba.extending import register_jitable

    from pulsejit_kernels import calling, ending, nests, overlap_add, pad, process, ring, scan, status  # noqa: F401
    from pulsejit_kernels.intrinsics import signature_of
    from pulsejit_kernels.language import HELPERS, KERNELS

    left_out = set() if part == "step" else set(KERNELS)
    if part == "adapter":
        import pulsejit_kernels.adapting
    elif part == "plugins":
        import pulsejit_kernels.plugins.intrinsics  # noqa: F401
    options = {"_nrt": False, "error_model": "numpy", "forceinline": True, "no_cfunc_wrapper": True}
    for kernel in (*KERNELS.values(), *HELPERS, pad.source_frame):
        register_jitable(**options)(kernel)  # so that kernels can call it
    module = llvm.parse_assembly("")
    for name, kernel in KERNELS.items():
        if name in left_out:
            continue
        signature = signature_of(kernel)
        compiled = numba.njit(signature, no_cpython_wrapper=True, **options)(kernel)  # type: ignore[call-overload]
        piece = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
        for function in piece.functions:
            if function.name == compiled.overloads[signature.args].fndesc.mangled_name:
                function.name = name
            elif not function.is_declaration:
                function.linkage = "internal"
        for variable in piece.global_variables:
            variable.linkage = "internal"
        module.link_in(piece)
    return module


def _tidy(module: llvm.ModuleRef) -> None:
    """Only loops of constant length are unrolled, and those fully."""
    for option in ("threshold=1000000", "runtime=false", "allow-partial=false", "allow-peeling=false"):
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


if __name__ == "__main__":
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", PULSEJIT_KERNEL_WIDTH=sys.argv[1])
    library = _compiled(sys.argv[2] if sys.argv[2:] else "step")
    _tidy(library)
    sys.stdout.write(str(library))
