"""What has been worked out about the cost of layouts, for one machine."""

from pulsejit.artifact.machine import Machine
from pulsejit.graph.op import FLOAT, Const
from pulsejit.lower.expressions import Apply, Expression, Fold, Load, Lookup, parts
from pulsejit.lower.storage import storage_of
from pulsejit.lower.tensors import Tensor
from pulsejit.passes.narrow.packed import WORD


class Estimates:
    """The cycles to compute a tensor, by its innermost axis. Layers repeat, and each layout trial meets them again."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.constants: dict[Const, Tensor] = {}  # one buffer each, whose narrowest form is then found once
        self._known: dict[object, dict[int, float]] = {}

    def of(self, tensor: Tensor) -> dict[int, float]:
        """Shared by tensors that differ only in where their operands lie. The caller fills it in."""
        numbers: dict[Expression[Load], int] = {}
        described: list[object] = []
        for part in parts([tensor.expression]):
            numbers[part] = len(numbers)
            match part:
                case Load():
                    described.append(self._of_load(part))
                case Apply():
                    described.append((part.function, part.dtype, *(numbers[each] for each in part.operands)))
                case Fold():
                    described.append((part.function, part.extents, numbers[part.operand]))
                case Lookup():
                    described.append((self._of_load(part.table), numbers[part.index]))
                case _:
                    described.append(None)
        return self._known.setdefault((tensor.axes, *described), {})

    def _of_load(self, load: Load) -> object:
        is_weights = load.packable and load.dtype in (FLOAT, WORD) and bool(load.depth)
        weights = (load.buffer.nbytes, storage_of(load.buffer, self.machine)) if is_weights else None
        return load.dtype, load.strides, load.depth, load.packable, weights
