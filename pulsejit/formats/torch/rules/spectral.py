"""`torch.fft`, `torch.stft` and `torch.istft`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import COMPOSITES, Axes, Call, axes_of, rule
from pulsejit.formats.torch.lengths import Number
from pulsejit.formats.torch.memory import Parts, Value, each_part
from pulsejit.formats.torch.rules.layout import PAD_MODES
from pulsejit.graph import Wire, dims, dsp
from pulsejit.graph.composite import FFT


def _transform(x: Value, size: int, inverse: bool, real: bool, norm: str | None) -> Value:
    """Along the last axis, which is first cut or filled with zeros to fit."""
    graph, bins = (x.real if isinstance(x, Parts) else x).graph, size // 2 + 1
    takes = bins if real and inverse else size
    x = each_part(lambda part: graph.pad(part, -1, 0, takes - part.shape[-1]), x)
    if isinstance(x, Wire) and (inverse or not real):
        x = Parts(x, graph.full(x.shape, 0, x.dtype))
    y = graph.add(FFT(size, inverse, real), dsp.from_parts(x.real, x.imag) if isinstance(x, Parts) else x)
    if power := {"ortho": 0.5, "forward": 1}.get(norm or "backward"):
        y = y * size ** (power if inverse else -power)
    if real and inverse:
        return y
    re, im = dsp.parts(y)
    if real:  # rounding must not decide between a phase of pi and one of -pi in the bins that are real
        im = graph.where(2 * np.arange(bins) % size == 0, 0, im)
    return Parts(re, im)


@rule("fft_fft fft_ifft fft_rfft fft_irfft")
def fft(call: Call, input: Value, n: Number | None = None, dim: int = -1, norm: str | None = None) -> Value:
    graph, inverse, real = call.graph, call.name.startswith("fft_i"), "r" in call.name
    x = each_part(lambda part: graph.move_axis(call.wire(part), dim, -1), input)
    extent = (x.real if isinstance(x, Parts) else x).shape[-1]
    size = call.dim(n) if n is not None else 2 * (extent - 1) if real and inverse else extent
    if dims.symbols(size, extent):
        raise ModelError("cannot stream a Fourier transform of the whole signal: take it over frames")
    return each_part(graph.move_axis, _transform(x, size, inverse, real, norm), -1, dim)


def _taper(window: Wire | None, n_fft: int, win_length: int | None) -> np.ndarray:
    if window is None:
        return dsp.window_values(np.ones(win_length or n_fft), n_fft)
    if not isinstance(window, Wire) or window.value is None:
        raise ModelError("the window of an STFT must be real, and must not depend on an input")
    return dsp.window_values(window.value, n_fft)


@rule("stft")
def stft(
    call: Call, input: Value, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Wire | None = None, center: bool = True, pad_mode: str = "reflect", normalized: bool = False,
    onesided: bool | None = None, return_complex: bool | None = None, align_to_window: bool | None = None,
) -> Value:  # fmt: skip
    graph, size, hop = call.graph, call.fixed(n_fft), call.fixed(hop_length or n_fft // 4)
    if align_to_window:  # frame n starts where its window does
        margin = (size - (win_length or size)) // 2
        input = each_part(graph.pad, input, -1, margin, margin)
    taper = _taper(window, size, win_length)
    framed = each_part(dsp.tapered_frames, input, taper, hop, PAD_MODES[pad_mode] if center else None)
    real = isinstance(input, Wire) if onesided is None else onesided
    y = each_part(
        graph.move_axis, _transform(framed, size, False, real, "ortho" if normalized else None), -1, -2
    )
    assert isinstance(y, Parts)
    return y if call.result.is_complex() else dsp.from_parts(y.real, y.imag)


@rule("istft")
def istft(
    call: Call, input: Parts, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Wire | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None,
    length: Number | None = None, return_complex: bool = False,
) -> Value:  # fmt: skip
    size, hop = call.fixed(n_fft), call.fixed(hop_length or n_fft // 4)
    spectrum = each_part(call.graph.move_axis, input, -2, -1)
    framed = _transform(spectrum, size, True, not return_complex, "ortho" if normalized else None)
    count = None if length is None else call.dim(length)
    return each_part(dsp.joined_frames, framed, _taper(window, size, win_length), hop, center, count)


def _over_axes(
    last: Callable[..., Tensor],
    others: Callable[..., Tensor],
    rank: int | None,
    input: Tensor,
    s: Sequence[int] | None = None,
    dim: Axes = None,
    norm: str | None = None,
) -> Tensor:
    """A transform over several axes, one after another. The real one comes first, or in an inverse last."""
    count = rank or (len(s) if s else input.ndim)
    axes = axes_of(dim or range(-count, 0), input.ndim)
    steps = list(zip_longest([others] * (len(axes) - 1) + [last], s or (), axes))
    for transform, size, axis in steps if others is torch.fft.ifft else steps[::-1]:
        input = transform(input, size, axis, norm)
    return input


def _shift(sign: int, input: Tensor, dim: Axes = None) -> Tensor:
    axes = axes_of(dim, input.ndim)
    return input.roll([sign * (input.shape[axis] // 2) for axis in axes], axes)


for _name, _others in {"fft": "fft", "rfft": "fft", "ifft": "ifft", "irfft": "ifft"}.items():
    for _suffix, _rank in (("2", 2), ("n", None)):
        _transforms = getattr(torch.fft, _name), getattr(torch.fft, _others)
        COMPOSITES[f"fft_{_name}{_suffix}"] = partial(_over_axes, *_transforms, _rank)
COMPOSITES.update(fft_fftshift=partial(_shift, 1), fft_ifftshift=partial(_shift, -1))
