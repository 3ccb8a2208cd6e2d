"""PyTorch modules, by way of PyTorch's own ONNX exporter."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx

from pulsejit.errors import ModelError, UsageError
from pulsejit.system import extras

TimeAxes = list[int | None]


def from_torch(
    module: Any,
    example: Any,
    *,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamo: bool | None = None,
) -> onnx.ModelProto:
    """Export `module` in eval mode, with its time axis named T.

    `example` is a tensor or an array, or a tuple of them. `time_axis` is one axis for all of them, or
    one each, with None for an input that does not stream. By default it is the first example's longest
    axis that the module lets grow, and in the others an axis of that same length. Examples of unequal
    lengths get multiples of T. `dynamo` picks the exporter: by default PyTorch's own choice, but
    TorchScript for a module with recurrent layers, whose length the other often fixes.
    """
    torch = extras.imported("torch", "torch", "from_torch")
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    if dynamo is None:
        dynamo = not any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    if dynamo:
        extras.imported("onnxscript", "torch", "from_torch")
    try:
        examples = tuple(map(torch.as_tensor, example if isinstance(example, tuple | list) else [example]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"the example must be a tensor, an array or a tuple of them: {error}") from error
    names = list(input_names or (f"input{index or ''}" for index in range(len(examples))))
    if not examples or len(set(names)) != len(examples):
        raise UsageError(f"{len(examples)} examples and the input names {names} do not pair up")
    with _evaluating(module), torch.no_grad():
        if error_text := _failure(module, examples):
            raise UsageError(f"the module cannot run on the example: {error_text}")
        axes = _guess_axes(torch, module, examples) if time_axis is None else _given_axes(time_axis, examples)
        model = _export(torch, module, examples, axes, names, output_names, dynamo)
    timed = {name: (axis, x.shape[axis]) for name, axis, x in zip(names, axes, examples) if axis is not None}
    _name_time(model, timed)
    return model


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def _failure(module: Any, examples: Sequence[Any]) -> str | None:
    try:
        module(*examples)
    except Exception as error:  # a module may raise anything
        return f"{type(error).__name__}: {error}"
    return None


def _given_axes(time_axis: Any, examples: Sequence[Any]) -> TimeAxes:
    axes = list(time_axis) if isinstance(time_axis, Sequence) else [time_axis] * len(examples)
    timed = [(axis, x) for axis, x in zip(axes, examples) if axis is not None]
    fit = all(isinstance(axis, int) and -x.ndim <= axis < x.ndim and x.shape[axis] > 1 for axis, x in timed)
    if len(axes) != len(examples) or not timed or not fit:
        raise UsageError(
            f"time_axis={time_axis!r} must name an axis longer than 1 of the examples, "
            f"whose shapes are {[tuple(x.shape) for x in examples]}"
        )
    return [None if axis is None else axis % x.ndim for axis, x in zip(axes, examples)]


def _guess_axes(torch: Any, module: Any, examples: Sequence[Any]) -> TimeAxes:
    """Channels are fixed by weights, so time is among the axes along which the module runs when doubled."""
    first, *others = examples
    candidates = [(size, axis) for axis, size in enumerate(first.shape) if size > 1]
    for length, axis in sorted(candidates, reverse=True):
        axes = [axis, *(list(x.shape).index(length) if length in x.shape else None for x in others)]
        doubled = [x if at is None else torch.cat([x, x], at) for at, x in zip(axes, examples)]
        if not _failure(module, doubled):
            return axes
    raise UsageError("the module lets no axis of the example grow: say which is time with time_axis=")


def _export(
    torch: Any, module: Any, examples: tuple[Any, ...], axes: TimeAxes, names: list[str],
    output_names: Sequence[str] | None, dynamo: bool,
) -> onnx.ModelProto:  # fmt: skip
    options = {"input_names": names, "output_names": output_names and list(output_names), "dynamo": dynamo}
    try:
        if dynamo:
            shapes = tuple(None if axis is None else {axis: torch.export.Dim.DYNAMIC} for axis in axes)
            program = torch.onnx.export(module, examples, dynamic_shapes=shapes, verbose=False, **options)
            return program.model_proto
        file, free = io.BytesIO(), {name: {axis: "T"} for name, axis in zip(names, axes) if axis is not None}
        torch.onnx.export(module, examples, file, dynamic_axes=free, **options)
        return onnx.ModelProto.FromString(file.getvalue())
    except Exception as error:  # the exporters have no common base of errors
        raise ModelError(
            f"PyTorch cannot export {type(module).__name__} with a free time axis; "
            f"dynamo={not dynamo} tries its other exporter. It says: {error}"
        ) from error


def _name_time(model: onnx.ModelProto, timed: dict[str, tuple[int, int]]) -> None:
    """Declare each time axis, given with its length in the example, as a multiple of T."""
    unit = math.gcd(*(length for _, length in timed.values()))
    for port in model.graph.input:
        if port.name in timed:
            axis, length = timed[port.name]
            extent = port.type.tensor_type.shape.dim[axis]
            if extent.HasField("dim_value"):
                raise ModelError(f"PyTorch fixed the time axis of {port.name!r} at {extent.dim_value}")
            extent.dim_param = "T" if length == unit else f"{length // unit}*T"
