"""Small ONNX models that are called again and again, and onnxruntime's answers for them."""

import numpy as np
import onnx
import onnx.parser

from helpers.support import onnx_session
from pulsejit.compiler import loading


def parsed(text, metadata=None, **weights):
    """A model from its signature and body. A tuple among `weights` is the shape of random ones."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.standard_normal(value, np.float32) / 2 if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    return model


def assumed(model, **options):
    """What `compile` would assume, without compiling."""
    return loading.resolve(model, options).assumed


def called(model, feeds, state, start):
    """Each output that is no state, as a list with an array for each of `feeds`. `start` is the first state."""
    session, values, results = onnx_session(model), dict(start), {}
    names = [output.name for output in session.get_outputs()]
    for feed in feeds:
        outputs = dict(zip(names, session.run(None, {**values, **feed})))
        values |= {name: outputs.pop(source) for name, source in state.items()}
        for name, array in outputs.items():
            results.setdefault(name, []).append(array)
    return results


def windows(signal, axis, size, advance):
    starts = range(0, signal.shape[axis] - size + 1, advance)
    return [signal.take(range(start, start + size), axis) for start in starts]
