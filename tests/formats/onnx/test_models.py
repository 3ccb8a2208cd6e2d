"""The shared models import, and the reference gives what onnxruntime gives."""

import numpy as np
import pytest
from helpers.support import assert_law, needs_shared, onnx_session, options_of, random_inputs, shared_models

from pulsejit.formats.onnx import read
from pulsejit.graph.compute import Range
from pulsejit.graph.movement import Take
from pulsejit.passes.simplify.declutter import declutter

pytestmark = needs_shared


def imported(entry):
    options = options_of(entry)
    return read(entry["path"], **{key: options.get(key) for key in ("shapes", "dims", "constants")})


@pytest.mark.parametrize("entry", shared_models(), ids=lambda entry: entry["name"])
def test_reference_equals_onnxruntime(entry):
    graph, session = imported(entry), onnx_session(entry["path"])
    graph.check()
    pinned = {name: np.asarray(value) for name, value in entry.get("constants", {}).items()}
    for length in entry.get("lengths", [1])[:2]:
        feeds = random_inputs(entry, length)
        for name in entry.get("state", ()):
            feeds[name] = np.random.default_rng(1).standard_normal(graph.inputs[name].shape, np.float32) / 4
        assert_law(graph.run(feeds), session.run(None, feeds | pinned))


@pytest.mark.parametrize("entry", shared_models("state"), ids=lambda entry: entry["name"])
def test_cache_updates_need_no_indices(entry):
    assert not [node for node in declutter(imported(entry)).nodes if isinstance(node.op, Take | Range)]
