"""PyTorch modules. `capture` traces one into a graph, and `check` compares that graph with the module.

The trace runs the module's own Python on real tensors, and follows the signal's length through it as a formula.
"""

import gc
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.system import extras

_ONE_AT_A_TIME = threading.RLock()  # a trace borrows the module, and shadows builtins in its source files
_OBJECTS_PER_COLLECTION = 50_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Let the graphs that passes leave behind die young.

    At Python's usual pace they grow old enough to set off full collections, which walk all of PyTorch's objects.
    """
    youngest, *older = gc.get_threshold()
    if not 0 < youngest < _OBJECTS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)


@collecting_seldom()
def read(
    module: Callable[..., object],
    example: object,
    time_axis: int | Sequence[int | None] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    options: Collection[str] = (),
) -> Graph:
    """The graph of a module, or of one of its methods, in eval mode, with the length of its signal named T.

    `options` names those that the graph will be loaded with. Some say that the module is called chunk by chunk.
    """
    torch = extras.imported("torch", "torch", "reading a PyTorch module")
    from pulsejit.formats.torch.driver import graph_of

    owner = getattr(module, "__self__", module)
    if not isinstance(owner, torch.nn.Module):
        raise UsageError(
            f"the model must be a torch.nn.Module or a method of one, not {type(module).__name__}"
        )
    if any(isinstance(part, torch.jit.ScriptModule) for part in owner.modules()):
        raise UsageError(
            "TorchScript cannot be traced: pass the module that it was made from, or compile the file that "
            "torch.onnx.export(.., dynamo=False) writes"
        )
    with _ONE_AT_A_TIME:
        return graph_of(owner, module, example, time_axis, input_names, output_names or (), {*options})
