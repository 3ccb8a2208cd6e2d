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
    """Read `model`, which is a path, a `Graph` or an ONNX `ModelProto`, and return its `Graph`.

    `symbol` names the time symbol. `options` are those of `compile` that shape the graph, such as `shapes=` and
    `rate=`. The graph keeps the file's own ports, unless `infer=True` or an option that describes calls, such as
    `state=`, asks for the graph that `compile` would see.

    Example:

        print(pulsejit.load("silero_vad.onnx"))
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
    """Rewrite a model to run a pulse at a time, compile its step, and return the `Program`.

    `model` is a path, a `Graph` or an ONNX `ModelProto`. `pulse` is the size of one step's block, and by default
    the smallest that the model allows. `symbol` names the time symbol, if it cannot be inferred. `lanes` is the
    size of the program's pools. `options` describe the model, as `rate=` and `initial=` do; the manual's page on
    the Python API lists them all.

    `snr` allows cheaper arithmetic whose error on `sample` is that many decibels below each output. `sample` is the
    path of an audio file, a dict of whole signals by input name, or for a model of calls a list of such dicts.

    `cpu` and `target` name another machine to export for, and `width` another vector width. `profile` counts each
    kernel's cycles. `progress` is called with the name of each stage of a long compile.

    Example:

        program = pulsejit.compile(model, pulse=64, rate=48000)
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
    """Trace the PyTorch `module` on `example`, compare the result with the module, and return it as a `Graph`.

    `module` may also be one of a module's methods, such as `codec.encode`.
    `example` is a tensor or an array, a tuple of arguments, or a dict of keyword arguments. `time_axis` is one axis
    for all the tensors that stream, or one for each, with None for a knob or a state. `input_names` and
    `output_names` name the ports. `options` are those of `load`.

    Example:

        pulsejit.load_torch(torch.nn.Conv1d(1, 8, 3), torch.randn(1, 1, 100)).save("conv.nnef.tgz")
    """
    from pulsejit.formats.torch import read

    return load(read(module, example, time_axis, input_names, output_names, options), **options)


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
    """Compile a PyTorch `module`, and return the `Program`.

    `example`, `time_axis`, `input_names` and `output_names` are as for `load_torch`. `pulse` and `options` are as
    for `compile`. `dynamo` has no effect.

    Example:

        program = pulsejit.from_torch(torch.nn.Conv1d(1, 8, 3), torch.randn(1, 1, 100), pulse=64)
    """
    from pulsejit.formats.torch import collecting_seldom, read

    with collecting_seldom():
        graph = load(read(module, example, time_axis, input_names, output_names, options))
        return compile(graph, pulse, **options)
