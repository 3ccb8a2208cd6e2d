"""`compile` and `load`. The compiler is imported only when the cache has no answer."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pulsejit import limits
from pulsejit.artifact.machine import select
from pulsejit.compiler.cached import artifact_of, within_means
from pulsejit.compiler.options import checked, count
from pulsejit.compiler.snr.budget import Sample, checked_budget
from pulsejit.errors import UsageError
from pulsejit.program import Program

if TYPE_CHECKING:
    from pulsejit.compiler.user_graph import Graph


@within_means()
def load(model: object, *, symbol: str | None = None, **options: Any) -> "Graph":
    """The typed graph of a path, `Graph` or ONNX `ModelProto`.

    Takes the options of `compile` that shape the graph. The graph has the file's own ports, unless `infer=True`
    or an option that describes calls, such as `state`, asks for the graph that `compile` would see.
    """
    from pulsejit.compiler import loading
    from pulsejit.compiler.user_graph import Graph

    return Graph.copy_of(loading.load(model, symbol, **checked(options)))


def compile(
    model: object,
    pulse: int | None = None,
    *,
    symbol: str | None = None,
    lanes: int | None = None,
    snr: float | None = None,
    sample: Sample | None = None,
    cpu: str | None = None,
    target: str | None = None,
    width: int | None = None,
    profile: bool = False,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Program:
    """Rewrite a whole-signal model to run a pulse at a time, and compile its step.

    `options` are those of `load`. `cpu` and `target` name another machine to export for, and `width`
    another vector width. `profile` times each kernel. `progress` is told of each stage of a long compile.

    `snr` allows cheaper arithmetic whose error on `sample` is that many decibels below each output, as in
    `compile(path, snr=60, sample="speech.wav")`. `sample` is the path of an audio file, a dict of whole signals by
    input name, or for a model of calls a list of such dicts.
    """
    options, budget = checked(options), checked_budget(snr, sample)
    pulse, lanes = count("pulse", pulse, limits.PULSE), count("lanes", lanes, limits.LANES)
    if symbol is not None and not isinstance(symbol, str):
        raise UsageError(f"symbol={symbol!r} is not a name")
    machine, report = select(cpu, target, width), progress or (lambda stage: None)
    artifact = artifact_of(model, machine, pulse, symbol, options, bool(lanes), bool(profile), report, budget)
    return Program(artifact, lanes or 0)


def load_torch(
    module: Callable[..., object],
    example: object,
    *,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **options: Any,
) -> "Graph":
    """The typed graph of a PyTorch module, which is traced on `example` and then compared with the module.

    `module` may also be one of a module's methods, such as `codec.encode`.
    `example` is a tensor or an array, a tuple of arguments, or a dict of keyword arguments. `time_axis` is one axis
    for all the tensors that stream, or one for each, with None for a knob or a state. `options` are those of `load`.
    """
    from pulsejit.formats.torch import read

    return load(read(module, example, time_axis, input_names, output_names), **options)


def from_torch(
    module: Callable[..., object],
    example: object,
    pulse: int | None = None,
    *,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamo: bool | None = None,
    **options: Any,
) -> Program:
    """Compile the graph that `load_torch` gives. `options` are those of `compile`; `dynamo` has no effect."""
    graph = load_torch(
        module, example, time_axis=time_axis, input_names=input_names, output_names=output_names
    )
    return compile(graph, pulse, **options)
