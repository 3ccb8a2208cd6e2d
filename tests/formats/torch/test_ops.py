"""Each rule against PyTorch. The input is [1, 4, time], traced at one length and compared at another."""

import math

import numpy as np
import pytest

import pulsejit

torch = pytest.importorskip("torch")
from helpers.torch_support import Function, assert_streams_like, noise, outputs_of  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
WINDOW, MATRIX, TABLE = torch.hann_window(8), noise(4, 4), noise(1, 4, 200)


def complex_of(x):
    return torch.complex(x[:, :2], x[:, 2:])


def spectrum(x, **options):
    return torch.stft(x[0], 8, **{"hop_length": 2, "window": WINDOW, "return_complex": True, **options})


def assigned(x):
    y = torch.zeros(1, 6, x.shape[-1])
    y[:, :4] = x
    y[:, 1::2] += 1
    y[0, 5, 1:] = x[0, 0, :-1]
    y[:, [0, 2]] = x[:, 2:]
    y[..., ::3] *= 2
    y[y > 1.5] = 0.25
    return y


def written_through_views(x):
    y = x * 2
    before, (first, second) = y.transpose(1, 2), y.chunk(2, 1)
    first.sigmoid_()
    second.tanh_().mul_(3)
    buffer = torch.zeros(5)
    buffer[:4].copy_(x.mean(-1)[0])
    return y, before, buffer, F.relu(y - 1, inplace=True), x.clone().unsqueeze_(0), torch.add(x, 1, out=x * 0)


def written_through_reshapes(x):
    y, z = x * 2, complex_of(x)
    y.view(1, 2, 2, -1)[:, 1].tanh_()
    y.mT[..., :1] += 1
    torch.view_as_real(z)[:, 0] *= 3
    z[:, 1].imag = x[:, 0]
    z.real.abs_()
    pairs = torch.stack([x, x], -1)
    torch.view_as_complex(pairs)[:, :2] = z
    return y, z, pairs


def overlap_added(x):
    count = x.shape[-1]
    places = (torch.arange(count)[:, None] * 2 + torch.arange(4)).flatten()
    return torch.zeros(2 * count + 2).index_add_(0, places, x[0].T.flatten())


UNARY = """neg abs sign exp expm1 tanh sigmoid erf erfc sin cos atan floor ceil round trunc frac square sinc
exp2 sinh cosh asinh relu isnan isinf isfinite signbit logical_not angle nan_to_num"""
OF_FRACTIONS = "sqrt rsqrt log log2 log10 log1p reciprocal logit asin acos atanh tan"
ACTIVATIONS = """leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid hardtanh relu6 softplus softsign
logsigmoid hardshrink softshrink tanhshrink"""
BINARY = "add sub mul div maximum minimum max min atan2 hypot logaddexp copysign eq ne lt le gt ge logical_or heaviside"

FUNCTIONS = {
    "unary": lambda x: [getattr(torch, name)(x) for name in UNARY.split()],
    "of fractions": lambda x: [getattr(torch, name)(x.sin() * 0.4 + 0.5) for name in OF_FRACTIONS.split()],
    "activations": lambda x: [getattr(F, name)(x) for name in ACTIVATIONS.split()],
    "settings": lambda x: (
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 1),
        F.glu(x, 1),
        F.threshold(x, 0.1, 2),
    ),
    "binary": lambda x: [getattr(torch, name)(x, MATRIX[:, :1]) for name in BINARY.split()],
    "operators": lambda x: (
        1 - x,
        2 / (x * x + 1),
        2 ** x.tanh(),
        x**2,
        x // 0.37,
        x % 0.37,
        ~(x > 0) | (x < -1),
    ),
    "promotion": lambda x: (
        x.long() / 2,
        x.int() * 0.5,
        (x > 0) * 2,
        x.double() + x,
        x.long() > 0.5,
        MATRIX.to(x),
    ),
    "choices": lambda x: (x.clamp(-1, 0.5), x.where(x > 0, -x), torch.where(x > 0, 1.0, x), x.lerp(-x, 0.3)),
    "layout": lambda x: (
        x.mT,
        x[0].T,
        x.movedim(2, 0),
        x.flatten(),
        x.unflatten(1, (2, 2)),
        x.squeeze(),
        x.flip(1),
    ),
    "repeats": lambda x: (
        x.repeat(2, 1, 2, 1),
        x.repeat_interleave(3, -1),
        x.expand(3, -1, -1),
        x.roll(1, 1),
    ),
    "joins": lambda x: (
        torch.stack([x, -x], -1),
        torch.cat((x, x > 0), axis=1),
        *x.split([1, 3], 1),
        *x.unbind(1),
    ),
    "pads": lambda x: [F.pad(x, (2, 1), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    "crops": lambda x: (
        F.pad(x, (2, -2, 1, 0), value=3),
        x[..., 1:-2:3],
        x[:, -1, None],
        x.narrow(2, 1, 3),
        x.diff(),
    ),
    "indices": lambda x: (
        x[:, [3, 0]],
        x[0, MATRIX[0] > 0],
        x[[0], [1, 2]],
        x.gather(1, x.argmax(1, keepdim=True)),
    ),
    "tables": lambda x: (
        x + TABLE[..., : x.shape[-1]],
        F.embedding((x > 0).long(), MATRIX),
        F.one_hot(x.argmin(1), 4),
    ),
    "assignment": assigned,
    "views": written_through_views,
    "reshaped views": written_through_reshapes,
    "scatters": lambda x: (torch.zeros_like(x).scatter_(1, x.argmax(1, True), 1.0), overlap_added(x)),
    "sources": lambda x: (
        x.new_ones(2, x.size(2)),
        torch.full_like(x, 3),
        torch.arange(1, x.shape[2], 2) / x.numel(),
    ),
    "triangles": lambda x: (torch.ones(x.shape[2], x.shape[2]).triu(1), torch.eye(x.shape[2]), x.tril(-1)),
    "lengths": lambda x: (x * x.shape[2], torch.linspace(0, 1, x.shape[2]), torch.tensor([x.shape[2], 3])),
    "reductions": lambda x: (
        x.sum(1),
        x.mean((0, 1), True),
        *x.max(1),
        x.min(),
        x.var(1),
        x.std(-1),
        x.logsumexp(1),
    ),
    "norms": lambda x: (
        x.norm(dim=1),
        x.norm(1, 1),
        F.normalize(x),
        torch.linalg.norm(x, dim=1),
        (x > 0).any(1),
    ),
    "rows": lambda x: (x.softmax(1), F.log_softmax(x, 1), x.cumsum(2), x.tanh().cumprod(1), *x.cummax(2)),
    "top": lambda x: (x + torch.arange(4.0)[:, None] / 7).topk(2, 1),
    "order": lambda x: (
        *x.sort(1, descending=True),
        x.median(1)[0],
        x.unfold(2, 5, 1).median(-1)[0],
        *x.aminmax(dim=1),
    ),
    "losses": lambda x: (
        F.mse_loss(x, x.tanh()),
        F.l1_loss(x, -x, reduction="none"),
        x.relu().count_nonzero(1),
    ),
    "diagonals": lambda x: (
        (m := x.mT.diag_embed() + MATRIX).diagonal(0, 2, 3),
        m.diagonal(-1, 2, 3),
        m[0, 0].trace(),
    ),
    "grids": lambda x: (
        *torch.meshgrid(x[0, 0], MATRIX[0], indexing="xy"),
        torch.bucketize(x, WINDOW[:4]),
        x.xlogy(x * x + 1),
    ),
    "contractions": lambda x: (
        torch.tensordot(x, MATRIX, ([1], [0])),
        x.mT.inner(MATRIX),
        F.pairwise_distance(x.mT, MATRIX[0]),
        F.cosine_similarity(x, MATRIX[:, :1]),
    ),
    "products": lambda x: (
        MATRIX @ x,
        torch.einsum("...ct,cd,de", x, MATRIX, MATRIX),
        torch.cdist(x.mT, MATRIX[None]),
    ),
    "attention": lambda x: F.scaled_dot_product_attention(x.mT, x.mT, x.mT, is_causal=True),
    "pools": lambda x: (
        F.max_pool1d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool1d(x, 3, 2, 1),
        F.avg_pool2d(x, 2),
    ),
    "adaptive pools": lambda x: (F.adaptive_avg_pool1d(x, 1), F.adaptive_max_pool2d(x, (3, None))),
    "resizing": lambda x: [
        F.interpolate(x, None, 3, mode) for mode in ("nearest", "nearest-exact", "linear")
    ],
    "resizing to a size": lambda x: F.interpolate(
        x[None], (7, x.shape[2]), mode="bilinear", align_corners=True
    ),
    "frames": lambda x: (x.unfold(-1, 5, 2), F.unfold(x[None], (2, 3), (1, 2), (0, 1), (2, 1))),
    "strides": lambda x: x.as_strided((1, 4, (x.shape[2] - 3) // 2 + 1, 3), (*x.stride()[:2], 2, 1)),
    "fold": lambda x: F.fold(x, (1, x.shape[2] * 2), (1, 4), stride=(1, 2), padding=(0, 1)),
    "pixel shuffle": lambda x: (y := F.pixel_shuffle(x[:, :, None], 2), F.pixel_unshuffle(y, 2)),
    "complex arithmetic": lambda x: (
        (z := complex_of(x)) * z.conj() - 2j,
        z / (z.abs() + 1j),
        z**2 + x[:, :1],
        -z,
    ),
    "complex functions": lambda x: (
        (z := complex_of(x)).angle(),
        torch.polar(x, x),
        torch.exp(1j * x),
        z.sgn(),
    ),
    "complex series": lambda x: [
        f(complex_of(x) / 3) for f in (torch.tanh, torch.sigmoid, torch.sin, torch.cos, torch.log, torch.sqrt)
    ],
    "complex layout": lambda x: (
        torch.cat([z := complex_of(x), x], 1),
        torch.view_as_real(z),
        torch.ones(z.shape, dtype=z.dtype)
        + torch.ones_like(z)
        + z.new_ones(z.shape) * torch.full_like(z, 2j),
        F.pad(z, (1, 0)).sum(1),
    ),
    "complex products": lambda x: (
        complex_of(MATRIX).T @ x.to(torch.cfloat),
        torch.einsum("bct,bct->t", *[complex_of(x)] * 2),
    ),
    "equations": lambda x: (
        torch.linalg.solve(m := x.mT.tanh().diag_embed() + 4 * torch.eye(4).flip(0), x.mT),
        torch.linalg.inv(m + 1j * MATRIX / 4),
        torch.linalg.solve(m, MATRIX, left=False),
        torch.einsum("...ii->...", m * 1j),
        torch.einsum("bct,bdt,bct->btcd", z := complex_of(x), z.conj(), x[:, :2].cfloat()),
    ),
    "rarer ops": lambda x: (
        x.logcumsumexp(2),
        x.kthvalue(2, 1)[0],
        x.log().nanmean(2),
        x.log().fmax(x),
        x.log().fmin(x),
        F.rrelu(x),
        x.deg2rad().arcsin().rad2deg(),
        torch.special.ndtr(x),
        x.float_power(2),
        x.ldexp(x.sign()),
        x.isclose(x.relu()),
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
        torch.searchsorted(WINDOW[:4], x),
        torch.fake_quantize_per_channel_affine(x, WINDOW[1:5], torch.arange(4).int(), 1, -8, 7),
        x.index_fill(1, torch.tensor([0, -1]), 2),
        x.take(torch.tensor([1, 2])),
        torch.column_stack([*x[0]]),
    ),
    "fft": lambda x: [
        f(x, n, 1, "ortho") for f in (torch.fft.fft, torch.fft.ifft, torch.fft.rfft) for n in (3, 6)
    ],
    "inverse fft": lambda x: (
        torch.fft.irfft(z := torch.fft.rfft(x, dim=1), dim=1),
        torch.fft.irfft(z, 7, 1, "forward"),
    ),
    "fft of two axes": lambda x: torch.fft.irfft2(
        torch.fft.fftshift(torch.fft.rfft2(x.unfold(2, 4, 2), dim=(1, 3)), 1), dim=(1, 3)
    ),
    "stft": lambda x: (
        spectrum(x),
        spectrum(x, normalized=True, onesided=False),
        spectrum(x, return_complex=False),
    ),
    "stft borders": lambda x: (
        spectrum(x, center=False),
        spectrum(x, pad_mode="constant"),
        spectrum(complex_of(x)),
    ),
    "stft windows": lambda x: (
        spectrum(x, window=None, win_length=5),
        spectrum(x, window=WINDOW[1:5], win_length=4, center=False, align_to_window=True),
    ),
    "istft": lambda x: [
        torch.istft(spectrum(x) * 1j, 8, 2, window=WINDOW, length=n)
        for n in (None, x.shape[2], x.shape[2] + 3)
    ],
    "istft options": lambda x: (
        torch.istft(spectrum(x), 8, 3, center=False, normalized=True),
        torch.istft(spectrum(x, onesided=False) + 1j, 8, 2, 6, WINDOW[1:7], return_complex=True),
    ),
}


def with_statistics(layer):
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return layer


def along_time(layer, x):
    y, state = layer(x.mT)
    return y, *(state if isinstance(state, tuple) else [state])


LAYERS = {
    "conv": lambda: nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2, padding_mode="reflect"),
    "same conv": lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 4, padding="same")),
    "conv with no batch": lambda: nn.utils.weight_norm(nn.Conv2d(1, 2, (2, 3))),
    "deconv": lambda: nn.ConvTranspose1d(4, 2, 5, 3, 2, 1),
    "batch norm": lambda: with_statistics(nn.BatchNorm1d(4)),
    "other norms": lambda: nn.Sequential(
        nn.GroupNorm(2, 4), nn.PReLU(4), nn.InstanceNorm1d(4, affine=True), nn.Dropout1d()
    ),
    "linear": lambda: Function(
        lambda *given: nn.Sequential(*given[:3])(given[3].mT), nn.Linear(4, 5), nn.RMSNorm(5), nn.LayerNorm(5)
    ),
    "gru": lambda: Function(along_time, nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)),
    "gru with no bias": lambda: Function(along_time, nn.GRU(4, 3, bias=False)),
    "lstm with a projection": lambda: Function(along_time, nn.LSTM(4, 5, 2, batch_first=True, proj_size=2)),
    "rnn": lambda: Function(along_time, nn.RNN(4, 3, nonlinearity="relu", batch_first=True)),
    "cells": lambda: Function(
        lambda a, b, x: a(x[0].T, (b(x[0].T),) * 2), nn.LSTMCell(4, 3), nn.GRUCell(4, 3)
    ),
    "transformer": lambda: Function(
        lambda layer, x: layer(x.mT), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    ),
}


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_the_graph_equals_the_module(name):
    torch.manual_seed(0)
    module = LAYERS[name]() if name in LAYERS else Function(FUNCTIONS[name])
    graph, signal = pulsejit.load_torch(module, noise(1, 4, 20), time_axis=2), noise(1, 4, 33)
    for actual, expected in zip(graph.run(signal), outputs_of(module, signal), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


def test_the_angle_of_each_axis_and_of_the_origin():
    values = torch.tensor([-1.0, -0.0, 0.0, 1.0, math.inf])
    points, module = (
        torch.cartesian_prod(values, values)[:-1],
        Function(lambda x: torch.atan2(x[:, 0], x[:, 1])),
    )
    (actual,) = pulsejit.compile(pulsejit.load_torch(module, noise(9, 2))).stream().push(points.numpy())
    np.testing.assert_allclose(actual, outputs_of(module, points)[0], atol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 3)])
def test_a_filter_for_each_frame_streams(inputs, outputs):
    def filtered(x):
        batch, frames, _ = x.shape
        taps = x[..., : 3 * inputs * outputs].tanh().reshape(-1, inputs, 3)
        groups = x.reshape(1, batch * frames * inputs, -1)
        y = F.conv1d(groups, taps, taps[:, 0, 0], stride=2, padding=1, dilation=2, groups=batch * frames)
        return y.view(batch, frames, -1)

    module = Function(filtered)
    assert_streams_like(module, pulsejit.from_torch(module, noise(2, 7, 20), time_axis=1), noise(2, 31, 20))


@pytest.mark.parametrize("swing", [lambda x, n: x[0].tanh(), lambda x, n: torch.sin(0.01 * n)])
@pytest.mark.parametrize(
    "read",
    [
        lambda x, index: F.pad(x, (16, 0))[:, index + 16],
        lambda x, index: x.index_select(1, index.clamp(min=0)),
        lambda x, index: x.gather(1, index.clamp(0, x.shape[1] - 1).expand_as(x)),
    ],
)
def test_a_moving_delay_streams(swing, read):
    def vibrato(x):
        n = torch.arange(x.shape[1])
        return read(x, n - (8 + 7.3 * swing(x, n)).long())

    module = Function(vibrato)
    assert_streams_like(module, pulsejit.from_torch(module, noise(2, 50), time_axis=1), noise(2, 700))
