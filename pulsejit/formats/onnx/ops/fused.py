"""The fused ops that onnxruntime's optimiser leaves in a model, as the standard ops that they were made from."""

from pulsejit.errors import ModelError
from pulsejit.formats import functions
from pulsejit.formats.onnx.call import Call, runtime_rule
from pulsejit.formats.onnx.ops.convolution import CONV_ATTRIBUTES
from pulsejit.graph import Graph, Wire

# The activations that are fused, with their parameters in the order of `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _activated(node: Call, x: Wire) -> Wire:
    activation = node.choice("activation", "", *_ACTIVATIONS)
    if not activation:
        return x
    names = _ACTIVATIONS[activation]
    parameters = {name: node[f"activation_{name}"] for name in names if node.has(f"activation_{name}")}
    parameters.update(zip(names, node.get("activation_params", ())))
    return node.delegate(activation, [x], parameters)


@runtime_rule("FusedConv", "X W B? Z?", **CONV_ATTRIBUTES, activation=str, activation_params=list[float])
def fused_conv(graph: Graph, node: Call) -> Wire:
    return _activated(node, node.plus("Z", node.delegate("Conv", node.inputs[:3])))


@runtime_rule(
    "FusedGemm", "A B C?", alpha=1.0, beta=1.0, transA=0, transB=0,
    activation=str, activation_alpha=float, activation_beta=float, activation_gamma=float,
)  # fmt: skip
def fused_gemm(graph: Graph, node: Call) -> Wire:
    return _activated(node, node.delegate("Gemm", node.inputs))


@runtime_rule("FusedMatMul", "A B", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
@runtime_rule("TransposeMatMul", "A B", alpha=1.0, transA=0, transB=0)
def fused_matmul(graph: Graph, node: Call) -> Wire:
    def operand(name: str) -> Wire:
        x = node.wire(name)
        if node.get(f"transBatch{name}"):  # the rows come before the batch axes
            x = graph.move_axis(x, 0, -2)
        return graph.move_axis(x, -1, -2) if node[f"trans{name}"] and x.rank > 1 else x

    y = graph.matmul(operand("A"), operand("B"))
    return y if node["alpha"] == 1 else y * node["alpha"]


@runtime_rule("Gelu", "X")
@runtime_rule("BiasGelu", "X bias")
def gelu(graph: Graph, node: Call) -> Wire:
    return functions.gelu(node.plus("bias", node.wire()))


@runtime_rule("FastGelu", "X bias?")
def fast_gelu(graph: Graph, node: Call) -> Wire:
    return functions.tanh_gelu(node.plus("bias", node.wire()))


@runtime_rule("QuickGelu", "X", alpha=1.702)
def quick_gelu(graph: Graph, node: Call) -> Wire:
    return functions.swish(node.wire(), node["alpha"])


@runtime_rule("SimplifiedLayerNormalization", "X scale", axis=-1, epsilon=1e-5, stash_type=1)
def simplified_layer_normalization(graph: Graph, node: Call) -> tuple[Wire, Wire]:
    x = node.wire()
    size = graph.root_mean_square(x, range(node.axis(x.rank), x.rank), node["epsilon"])
    return x / size * node.wire("scale"), 1 / size


@runtime_rule("SkipLayerNormalization", "input skip gamma beta? bias?", epsilon=1e-12)
@runtime_rule("SkipSimplifiedLayerNormalization", "input skip gamma bias?", epsilon=1e-12)
def skip_layer_normalization(graph: Graph, node: Call) -> tuple[Wire, ...]:
    """The outputs are the norm, the mean, the inverse deviation, and the sum that was normalised."""
    total = node.plus("bias", node.wire("input") + node.wire("skip"))
    if total.rank < 2:
        raise ModelError(f"{node.op} cannot take {total.fact}")
    mean = graph.reduce("mean", total, [-1])
    if node.op == "SkipSimplifiedLayerNormalization":
        mean = graph.full(mean.shape, 0, total.dtype)
    centred = total - mean
    size = graph.root_mean_square(centred, [-1], node["epsilon"])
    return node.plus("beta", centred / size * node.wire("gamma")), mean, 1 / size, total
