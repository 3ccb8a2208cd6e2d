"""Passing a write to a view on to the tensor that it is a view of."""

from dataclasses import replace

import numpy as np

from pulsejit.formats.torch.call import listed
from pulsejit.formats.torch.memory import Parts, Value, View, each_part
from pulsejit.graph import Wire, dsp

_RESHAPING = {"view", "reshape", "view_as", "flatten", "unflatten", "squeeze", "unsqueeze", "detach", "data"}
WRITABLE = _RESHAPING | {"__getitem__", "permute", "real", "imag", "view_as_real", "view_as_complex"}


def undone(view: View, contents: Value, parent: Value) -> Value:
    """The new value of `parent`, once its view holds `contents`. Indexing is left to the rule for assignment."""
    if view.op in _RESHAPING:
        shape = (parent.real if isinstance(parent, Parts) else parent).shape
        return each_part(lambda x: x.graph.reshape(x, shape), contents)
    if view.op == "permute":
        order = np.argsort(np.mod(listed(view.settings), view.parent.ndim)).tolist()
        return each_part(lambda x: x.graph.transpose(x, order), contents)
    if isinstance(contents, Parts):
        return dsp.from_parts(contents.real, contents.imag)
    if view.op == "view_as_real":
        return Parts(*dsp.parts(contents))
    return contents if isinstance(parent, Wire) else replace(parent, **{view.op: contents})
