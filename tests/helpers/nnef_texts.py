"""NNEF documents, written as text."""

import re

from helpers.nnef_graphs import noise
from pulsejit.formats.nnef import tensors

TRACT = "".join(f"extension tract_registry tract_{name};" for name in ("core", "transformers", "extra"))
X = noise(1, 4, 12)


def model(folder, body, head=TRACT, inputs="x = external(shape = [1, 4, T]);"):
    """A model from `x` to `y`. In `body`, w(2, 3) stands for weights of that shape."""

    def weights(match):
        shape = [int(extent) for extent in match[1].split(",")]
        label = "x".join(map(str, shape))
        (folder / f"{label}.dat").write_bytes(tensors.encode(noise(*shape) / 2))
        return f'variable<scalar>(label = "{label}", shape = {shape})'

    body = re.sub(r"\bw\(([\d, ]+)\)", weights, body if ";" in body else f"y = {body};")
    (folder / "graph.nnef").write_text(f"version 1.0;\n{head}\ngraph g(x) -> (y)\n{{\n{inputs}\n{body}\n}}\n")
    return folder


LENGTH = "n = squeeze(slice(tract_core_shape_of(x), axes = [0], begin = [2], end = [3]), axes = [0]);"
MASK = "p = tract_core_range(0, T, step = 1) / 3; m = unsqueeze(p, axes = [1]) >= unsqueeze(p, axes = [0]);"
SCORES = "s = matmul(x, x, transposeA = true);"
HEADS = "q = stack([x, sin(x)], axis = 3);"
COMPLEX = "c = stack([x, x * x], axis = 3);"
GRU = (
    "t = transpose(x, axes = [0, 2, 1]); (a, b) = tract_core_gru_seq({}, r = w(9, 3), initial_h = w(1, 1, 3),"
)
GRU += " hidden = 3); y = concat([a, b], axis = 1);"
WIDE = "tract_core_einsum([t, w(9, 4)], expr = 'bti,gi->btg', acc = 'f32')"
POOL = "size = [1, 1, 3], stride = [1, 1, 2], padding = [(0, 0), (0, 0), (1, 2)]"
UNARY = "exp sin cos tan atan sinh cosh asinh abs sign neg recip floor ceil square sqr tanh sigmoid relu"
UNARY += " softplus tract_core_erf tract_core_hard_swish tract_core_silu"
AS_IN_TRACT = [
    "concat([" + ", ".join(f"tanh({name}(x))" for name in UNARY.split()) + "], axis = 0)",
    "y = concat([asin(tanh(x)), acos(tanh(x)), atanh(tanh(x) / 2.0), acosh(abs(x) + 1.0)], axis = 0);",
    "log(abs(x)) + log2(abs(x)) * sqrt(abs(x)) - rsqrt(abs(x) + 1.0) + abs(x) ^ 0.3 + elu(x)",
    "round(floor(x * 4.0) / 2.0) + 3.0 * tract_core_round_even(floor(x * 4.0) / 2.0)",
    "select(and(x > 0.0, not(x >= 1.0)), x * w(1, 4), -inf)",
    "select(or(eq(x, 0.0), tract_core_xor(ne(x, 1.0), le(x, 0.5))), 1.0, clamp(x, -0.5, w(1)))",
    "leaky_relu(x, alpha = 0.2) + prelu(x, w(1, 4)) + softabs(x, epsilon = 0.1)",
    "tract_core_pow_const(abs(x), exponent = 1.5) + tract_core_gelu_approx(x, fast_impl = true)",
    "tract_core_gelu_approx(x, fast_impl = false)",
    "tract_core_is_inf(log(floor(abs(x))), detect_positive = false, detect_negative = true)",
    "tract_core_cast(tract_core_cast(x * 9.0, to = 'i64') / 2, to = 'f32')",
    "tract_core_cast(x * 9.0, to = 'i64') * 1.5",
    "x * tract_core_cast(-7 / 2 + T / 5, to = 'f32')",
    "reshape(x, shape = [2, -1, 0], axis_start = 0)",
    "slice(x, axes = [1, 2], begin = [1, 1], end = [4, T - 2], stride = [1, 3])",
    "slice(x, axes = [1], begin = [1], end = [4], stride = [-2])",
    f"{LENGTH} y = slice(x, axes = [2], begin = [0], end = [select(n < 0, ceil(n / 2), floor(n / 2))]);",
    f"{LENGTH} y = slice(w(30), axes = [0], begin = [15 - n], end = [14 + n]);",
    f"{LENGTH} y = tract_core_dyn_slice(x, 1, n - 1, axis = 2, len = T - 2);",
    f"{LENGTH} y = reshape(x, shape = [2, n * 2]) / tract_core_cast(n, to = 'f32');",
    "tract_core_downsample(x, axis = 2, stride = 5, modulo = 2)",
    "tile(x, repeats = [2, 1, 3])",
    "tract_core_broadcast(w(4, 1), shape = [2, 4, T])",
    "[a, b, c, d] = unstack(x, axis = 1); y = stack([d, a], axis = 2);",
    "pad(pad(x, padding = [(0, 0), (1, 0), (2, 3)], border = 'reflect'), padding = [[1, 0], [0, 0], [0, 1]])",
    "tract_core_gather(tract_core_gather(x, [[1, -1], [0, 2]], axis = 2), 3, axis = 1)",
    "tract_core_gather_elements(x, [[[1, 0], [3, 2]]], axis = 1)",
    "tract_core_gather_nd(w(3, 4, 5), [[1, 2], [0, 3]], batch_dims = 0)",
    "tract_core_gather_nd(w(2, 4, 5), [[[1], [3]], [[0], [2]]], batch_dims = 1)",
    "tract_core_scatter_nd(w(3, 4, 5), [[2, 1], [0, 3]], w(2, 5), reduction = 'none')",
    "tract_core_trilu(x, upper = true, k = 1) + 2.0 * tract_core_trilu(x, upper = false, k = -1)",
    "tract_core_one_hot(argmax_reduce(x, axes = [1]), axis = 1, dim = 4, value_off = 0.5, value_on = 2.0)",
    "argmin_reduce(floor(x), axes = [2]) - tract_core_argmax_reduce_last(floor(x), axes = [2])",
    "tract_core_cast(tract_core_range(T, 1, -2), to = 'i64')",
    "tract_core_range(0.5, 3.0, 0.75)",
    "linear(transpose(squeeze(x, axes = [0]), axes = [1, 0]), w(3, 4), w(1, 3))",
    "tract_core_einsum([x, w(4, 3)], expr = 'bct,cd->tzd', acc = 'f32', output = '')",
    "conv(x, w(6, 2, 4), w(1, 6), stride = [3], dilation = [2], groups = 2)",
    "conv(x, w(4, 1, 3), 0.5, padding = [(2, 0)], groups = 0)",
    "deconv(x, w(6, 2, 5), w(6), stride = [2], groups = 2)",
    "deconv(x, w(4, 4, 3), stride = [2], dilation = [2], padding = [(1, 2)])",
    "deconv(w(1, 2, 4), w(3, 2, 3), stride = [2], padding = [(1, 0)], output_shape = [9])",
    f"max_pool(x - 9.0, {POOL}, border = 'constant')",
    f"avg_pool(x, {POOL}, border = 'constant') + 2.0 * avg_pool(x, {POOL}, border = 'ignore')",
    "box(x, size = [1, 1, 4], dilation = [1, 1, 2])",
    "nearest_upsample(x, factor = [3])",
    "multilinear_upsample(x, factor = [4])",
    "multilinear_upsample(x, factor = [4], method = 'asymmetric')",
    "tract_core_resize(x, [1.0, 1.0, 2.0], nearest_mode = 'floor')",
    "sum_reduce(x, axes = [2], normalize = true) + max_reduce(x, axes = [1]) * min_reduce(x, axes = [1, 2])",
    "(m, v) = moments(x, axes = [2]); y = batch_normalization(x, m, v, w(1, 4), w(1, 4), epsilon = 0.01);",
    "l1_normalization(x, axes = [1], bias = 0.1) + l2_normalization(x, axes = [2], epsilon = 3.0)",
    "tract_core_rms_norm(x, axis = 1, eps = 0.1) + tract_core_scaled_rms_norm(x, w(4), axis = 1)",
    "softmax(x) + softmax(x, axes = [1, 2]) + tract_core_log_softmax(x, axes = [2])",
    f"{COMPLEX} y = tract_core_fft(c, axis = 1, inverse = true);",
    f"{COMPLEX} y = tract_core_fft(c, axis = 1, inverse = false);",
    f"{COMPLEX} y = tract_core_stft(c, axis = 2, frame = 8, stride = 2, window = w(5));",
    "abs(x) ^ 2.0 ^ 0.5 + abs(x) ^ -0.5",
    "tract_core_range(0, 3, 1) + x",
    "tract_core_range(0, 4, 1) * w(1, 4)",
    "tract_core_cast(floor(x), to = 'i64') < 0.5",
    "concat([tract_core_cast(floor(x), to = 'i64'), x], axis = 1)",
    "tract_core_cast(x * 30000.0, to = 'i16')",
    "tract_core_cast(x * 200.0, to = 'u8')",
    "tract_core_resize(w(1, 2, 3), false, [1, 2, 6])",
    "tract_core_resize(w(1, 2, 3), [1.0, 1.0, 3.0])",
    "conv(x, w(2, 4, 3), [[[1.0, 2.0]]], padding = [(1, 0)])",
    f"{LENGTH} m = tile([[0.5]], repeats = [n, n]); y = m + tile([[1.0]], repeats = tract_core_shape_of(m));",
    "tract_core_trilu(x, 1, upper = false)",
    "tract_core_one_hot([1, -1, 2], axis = 1, dim = 4)",
    "separable_conv(x, w(4, 1, 3), w(2, 4, 1), w(1, 2), stride = [2])",
    "rms_pool(x, size = [1, 1, 3]) + local_contrast_normalization(x, size = [1, 1, 5], bias = 0.2)",
    "local_response_normalization(x, size = [1, 1, 3], alpha = 0.5, beta = 0.75, bias = 2.0)",
    "max_reduce(x, axes = [1], normalize = true)",
    "tract_core_cumsum(x, axis = 2, exclusive = true, reverse = true)",
    f"{MASK} {SCORES}"
    " y = tract_transformers_scaled_masked_softmax(s, m, scale = 0.5, post_softmax_mask = true);",
    f"{HEADS} k = slice(q, axes = [1], begin = [1], end = [3]);"
    " y = tract_transformers_sdpa(q, k, k, datum_type = 'f32', acc_datum_type = 'f32', is_causal = true);",
    f"{HEADS} y = tract_transformers_apply_rope(q, cos(q), sin(q));",
    GRU.format("x = t, w = w(9, 4), b = w(1, 18), has_bias = 1, chunk = 1"),
    GRU.format("x = t, w = w(9, 4), chunk = -1"),
    GRU.format(f"x = {WIDE}, b = w(1, 18), has_bias = 1, chunk = 1, projected = 1"),
    "tract_extra_exp_mean_norm(x, w(1, 4), axis = 2, alpha = 0.9, scaling_factor = 4.0)",
    f"{COMPLEX} y = tract_extra_exp_unit_norm(c, abs(w(1, 4)), axis = 2, alpha = 0.9, complex = true);",
    "(a, b, c) = tract_core_scan(body = 'cell', scan = [('frame', x, 2, 2)], full = [('/gain', w(1, 4))],"
    " state = [('old', w(1, 4, 2), 'new')], output = [('shown', 'full', 2, 2), ('new', 'last', 0, 1),"
    " ('shown', 'last', 0, 1)]); y = concat([a, b, c], axis = 2);",
]
CELL = """fragment cell(frame: tensor<scalar>, __gain: tensor<scalar>, old: tensor<scalar>)
    -> (new: tensor<scalar>, shown: tensor<scalar>)
    { new = tanh(old + frame * __gain); shown = new * 2.0; }"""
