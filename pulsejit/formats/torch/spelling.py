"""PyTorch has many spellings of one op. Rules know each op by one name, and its arguments by one set."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

# Those of a call of any of PyTorch's functions, as the tracer passes them around.
Arguments: TypeAlias = Sequence[Any]
Keywords: TypeAlias = Mapping[str, Any]

_RANDOM = {"rand", "randn", "rand_like", "randn_like"}
# The rules that know how a complex tensor is held.
TAKING_PARTS = {"real", "imag", "complex", "stft", "istft", "fft_fft", "fft_ifft", "fft_rfft", "fft_irfft"}

_SYNONYMS = {
    "abs": "absolute",
    "add": "__add__",
    "acos": "arccos",
    "acosh": "arccosh",
    "and": "__and__ bitwise_and",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "cat": "concat concatenate",
    "chunk": "unsafe_chunk",
    "clamp": "clip",
    "div": "divide true_divide __truediv__",
    "eq": "__eq__",
    "ge": "__ge__ greater_equal",
    "gt": "__gt__ greater",
    "le": "__le__ less_equal",
    "lt": "__lt__ less",
    "matmul": "mm bmm mv dot linalg_matmul __matmul__",
    "mH": "adjoint",
    "movedim": "moveaxis",
    "mul": "multiply __mul__",
    "ne": "__ne__ not_equal",
    "neg": "negative __neg__",
    "not": "__invert__ bitwise_not",
    "numel": "nelement",
    "or": "__or__ bitwise_or",
    "outer": "ger",
    "remainder": "__mod__",
    "sigmoid": "expit",
    "sub": "subtract __sub__",
    "transpose": "swapaxes swapdims",
    "trunc": "fix",
    "vstack": "row_stack",
    "xor": "__xor__ bitwise_xor",
}
_USUAL_NAMES = {other: name for name, others in _SYNONYMS.items() for other in others.split()}
_USUAL_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "self": "input", "mat2": "other"}
_IGNORED_KEYWORDS = {
    "device",
    "layout",
    "requires_grad",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "out",
}
_AUGMENTED = {
    f"__i{name}__": f"__{name}__" for name in ("add", "sub", "mul", "truediv", "mod", "and", "or", "xor")
}
_AUGMENTED["__ifloordiv__"] = "floor_divide"


def name_of(function: Callable[..., object]) -> str:
    """The name of a function, or of the attribute that it gets."""
    if function.__name__ == "__get__":
        attribute = function.__self__  # type: ignore[attr-defined]
        return getattr(attribute, "fget", attribute).__name__
    name = function.__name__.partition(".")[0].removeprefix("special_")
    return _USUAL_NAMES.get(name, name)


def draws_noise(name: str, keywords: Mapping[str, object]) -> bool:
    """Numbers from a generator of the module's own may be meant to be the same each time, so they are not noise."""
    return name in _RANDOM and keywords.get("generator") is None


def is_in_place(name: str) -> bool:
    return name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))


def out_of_place(name: str) -> str:
    return _AUGMENTED.get(name, name[:-1]) if is_in_place(name) else name


def usual(name: str, arguments: Arguments, keywords: Keywords) -> tuple[str, Arguments, Keywords]:
    """A call in the spelling of its rule."""
    renamed = {_USUAL_KEYWORDS.get(key, key): value for key, value in keywords.items()}
    return (
        _USUAL_NAMES.get(name, name),
        arguments,
        {k: v for k, v in renamed.items() if k not in _IGNORED_KEYWORDS},
    )
