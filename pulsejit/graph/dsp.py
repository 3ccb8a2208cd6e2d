"""Signal-processing blocks. Each takes a wire and adds its nodes to that wire's graph.

A wave is [.., time], framed audio is [.., frame, sample], and a spectrum is [.., frame, bin, 2].
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pulsejit.errors import UsageError
from pulsejit.graph import dims
from pulsejit.graph.builder import axis_of
from pulsejit.graph.dims import Dim
from pulsejit.graph.wires import Wire
from pulsejit.runtime import polyphase

# Periodic windows, as functions of each point's number and of the size.
_WINDOWS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "hann": lambda n, size: np.sin(np.pi * n / size) ** 2,
    "sqrt-hann": lambda n, size: np.sin(np.pi * n / size),
    "hamming": lambda n, size: 0.54 - 0.46 * np.cos(2 * np.pi * n / size),
    "vorbis": lambda n, size: np.sin(np.pi / 2 * np.sin(np.pi * (n + 0.5) / size) ** 2),
    "rect": lambda n, size: np.ones(size),
}
_ERB_CORNER = 24.7 * 9.265  # Hz; Glasberg and Moore's scale is proportional to log(1 + f / corner)
_UNCOVERED = 1e-11  # a sum of squared windows too small to divide by


def window_values(window: str | np.ndarray, size: int) -> np.ndarray:
    """A periodic window by name, or the given one centred in `size` points."""
    if not isinstance(window, str):
        values = np.asarray(window, float)
        if values.ndim != 1 or len(values) > size:
            raise UsageError(f"a window of shape {values.shape} does not fit frames of {size} samples")
        spare = size - len(values)
        return np.pad(values, (spare // 2, spare - spare // 2))
    if window not in _WINDOWS:
        raise UsageError(f"there is no window {window!r}; choose from {', '.join(_WINDOWS)}")
    return _WINDOWS[window](np.arange(size), size)


def _require_hop(size: int, hop: int) -> None:
    if not 0 < hop <= size:
        raise UsageError(f"the hop must be from 1 to the frame size, {size}, not {hop}")


def frames(wave: Wire, size: int, hop: int) -> Wire:
    """Every whole frame of `size` samples of `wave` that starts on a multiple of `hop`, as [.., frame, sample].

    Example:

        framed = audio.frames(wave, 512, 256)
    """
    return wave.graph.window(wave, -1, size, hop)


def overlap_add(framed: Wire, hop: int) -> Wire:
    """Sum the frames of `framed`, which start `hop` samples apart, into a wave.

    Example:

        summed = audio.overlap_add(audio.frames(wave, 512, 256), 256)
    """
    return framed.graph.overlap_add(framed, -2, hop)


def stft(wave: Wire, size: int, hop: int, window: str | np.ndarray = "hann", center: bool = True) -> Wire:
    """The spectra of frames of `size` samples of `wave`, `hop` apart, as [.., frame, bin, 2].

    `window` is "hann", "sqrt-hann", "hamming", "vorbis", "rect" or an array. With `center`, the wave is reflected
    at both ends, so that frame n is centred on sample `n * hop`.

    Example:

        spectrum = audio.stft(wave, 512, 256)
    """
    _require_hop(size, hop)
    with wave.graph.named("stft"):
        return wave.graph.rfft(
            tapered_frames(wave, window_values(window, size), hop, "reflect" if center else None)
        )


def tapered_frames(wave: Wire, taper: np.ndarray, hop: int, padding: str | None) -> Wire:
    """What an STFT transforms. `padding` is the mode in which half a frame is added at both ends, if it is."""
    graph, size = wave.graph, len(taper)
    # The first sample of frame 0 is a reflection of sample size // 2, which may come a whole hop after
    # the frame's others. Where the window is zero there, leaving it out saves that hop of latency.
    unused = int(padding == "reflect" and taper[0] == 0)
    padded = graph.pad(wave, -1, size // 2 - unused, size // 2, padding) if padding else wave
    return graph.pad(frames(padded, size - unused, hop) * taper[unused:], -1, unused, 0)


def istft(
    spectrum: Wire, size: int, hop: int, window: str | np.ndarray = "hann", center: bool = True,
    length: Dim | None = None,
) -> Wire:  # fmt: skip
    """The wave of a `spectrum` that `stft` made with the same `size`, `hop`, `window` and `center`.

    Pass the wave's `shape[-1]` as `length` to get its last partial hop back too. Each sample is divided by the
    squared windows that really cover it, so the ends are exact.

    Example:

        same = audio.istft(spectrum, 512, 256, length=wave.shape[-1])
    """
    _require_hop(size, hop)
    graph, taper = spectrum.graph, window_values(window, size)
    if center and np.bincount(np.arange(size) % hop, taper**2).min() < _UNCOVERED:
        raise UsageError(f"a hop of {hop} leaves samples that no window of {size} covers; use a smaller hop")
    with graph.named("istft"):
        return joined_frames(graph.irfft(spectrum, size), taper, hop, center, length)


def joined_frames(framed: Wire, taper: np.ndarray, hop: int, center: bool, length: Dim | None) -> Wire:
    """Invert `tapered_frames`."""
    graph, size = framed.graph, len(taper)
    total = overlap_add(framed * taper, hop)
    cover = overlap_add(graph.broadcast(graph.const(taper**2, framed.dtype), framed.shape[-2:]), hop)
    wave = total / graph.map("max", cover, _UNCOVERED)
    margin = size // 2 if center else 0
    length = wave.shape[-1] - 2 * margin if length is None else dims.dim(length)
    # Past the last frame there is silence.
    missing = dims.bounds(margin + length - wave.shape[-1])[1]
    return graph.slice(graph.pad(wave, -1, 0, max(missing, 0)), -1, margin, length)


def parts(spectrum: Wire) -> tuple[Wire, Wire]:
    """The real and the imaginary part of [.., 2]."""
    if spectrum.shape[-1:] != (2,):
        raise UsageError(f"a spectrum ends in an axis of (real, imaginary), but this is {spectrum.fact}")
    return spectrum.graph.index(spectrum, -1, 0), spectrum.graph.index(spectrum, -1, 1)


def from_parts(real: Wire, imaginary: Wire) -> Wire:
    """Join two parts of one shape into [.., 2]."""
    graph = real.graph
    return graph.concat([graph.unsqueeze(real, -1), graph.unsqueeze(imaginary, -1)], -1)


def complex_product(left: Wire, right: Wire, conjugate: bool = False) -> Wire:
    """Multiply `left` by `right`, or with `conjugate` by its conjugate. Both are [.., 2], and they broadcast.

    Example:

        energy = audio.complex_product(spectrum, spectrum, conjugate=True)
    """
    with left.graph.named("complex_product"):
        (a, b), (c, d) = parts(left), parts(right)
        if conjugate:
            return from_parts(a * c + b * d, b * c - a * d)
        return from_parts(a * c - b * d, a * d + b * c)


def magnitude(spectrum: Wire, power: float = 1) -> Wire:
    """The magnitudes of `spectrum`, raised to `power`: [.., bin, 2] becomes [.., bin].

    Example:

        level = audio.magnitude(spectrum)
    """
    graph = spectrum.graph
    with graph.named("magnitude"):
        real, imaginary = parts(spectrum)
        energy = real * real + imaginary * imaginary
        return energy if power == 2 else graph.map("sqrt", energy) if power == 1 else energy ** (power / 2)


def mel_filters(rate: float, size: int, bands: int, low: float = 0, high: float | None = None) -> np.ndarray:
    """A [bin, band] matrix of `bands` triangles, for an STFT of `size` points at the sample rate `rate`.

    They have height 1, and are evenly spaced on the HTK mel scale from `low` to `high` Hz.

    Example:

        filters = audio.mel_filters(16000, 512, 40)
    """
    high = rate / 2 if high is None else high
    if bands < 1 or not 0 <= low < high <= rate / 2:
        raise UsageError(f"{bands} mel bands from {low} to {high} Hz do not fit a rate of {rate}")
    edges = np.geomspace(700 + low, 700 + high, bands + 2) - 700
    hertz = np.fft.rfftfreq(size, 1 / rate)
    return np.stack([np.interp(hertz, edges[band : band + 3], (0, 1, 0)) for band in range(bands)], 1)


def erb_bands(rate: float, size: int, bands: int, min_bins: int = 2) -> np.ndarray:
    """DeepFilterNet's `bands` bands, for an STFT of `size` points at the sample rate `rate`.

    The [bin, band] matrix is 1 where the bin belongs to the band. The bands are evenly spaced on the ERB scale, but
    none has fewer than `min_bins` bins. `matrix / matrix.sum(0)` averages the bins of each band, and `matrix.T`
    spreads a band's gain over them.

    Example:

        matrix = audio.erb_bands(48000, 960, 32)
    """
    refusal = UsageError(f"{bands} ERB bands of {min_bins} or more bins do not fit frames of {size} samples")
    if min(rate, bands, min_bins) <= 0 or bands * min_bins > size // 2 + 1:
        raise refusal
    hertz = np.geomspace(_ERB_CORNER, _ERB_CORNER + rate / 2, bands + 1) - _ERB_CORNER
    edges = np.floor(hertz * size / rate + 0.5).astype(int)
    for band in range(bands):
        edges[band + 1] = max(edges[band + 1], edges[band] + min_bins)
    edges[-1] = size // 2 + 1
    if edges[-1] <= edges[-2]:
        raise refusal
    return np.repeat(np.eye(bands), np.diff(edges), axis=0)


def mel(spectrum: Wire, filters: np.ndarray, power: float = 2) -> Wire:
    """Sum the magnitudes of `spectrum`, raised to `power`, into bands: [.., bin, 2] becomes [.., band].

    `filters` is a [bin, band] matrix: `mel_filters`, `erb_bands`, or a model's own.

    Example:

        bands = audio.mel(spectrum, audio.mel_filters(16000, 512, 40))
    """
    energy = magnitude(spectrum, power)
    with spectrum.graph.named("mel"):
        return spectrum.graph.matmul(energy, filters)


def smooth(x: Wire, decay: ArrayLike | Wire, axis: int, initial: ArrayLike = 0) -> Wire:
    """Smooth `x` along `axis`: `y[n] = decay * y[n - 1] + (1 - decay) * x[n]`.

    `initial` is `y[-1]`. Both it and `decay` broadcast against one frame of `x`.

    Example:

        envelope = audio.smooth(wave * wave, 0.99, axis=1)
    """
    graph, axis = x.graph, axis_of(axis, x.rank)
    with graph.named("smooth"):
        series, decay = graph.move_axis(x, axis, 0), graph.wire(decay, x.dtype)
        start = graph.broadcast(graph.const(initial, x.dtype), series.shape[1:])
        _, smoothed = graph.loop(
            lambda body, last, fresh, decay: [decay * last + fresh] * 2,
            [start],
            [(1 - decay) * series],
            [decay],
        )
        return graph.move_axis(smoothed, 0, axis)


def resample(wave: Wire, rate: int, new_rate: int) -> Wire:
    """Take `wave` from the sample rate `rate` to `new_rate`, with no shift in time.

    Example:

        narrow = audio.resample(wave, 48000, 16000)
    """
    graph, design = wave.graph, polyphase.design(rate, new_rate)
    inputs, outputs, width = design.inputs, design.outputs, design.taps.shape[1]
    if inputs == outputs:
        return wave
    # One product turns a window of the wave into all the outputs of its `inputs` samples.
    firsts, phases = np.divmod(np.arange(outputs) * inputs, outputs)
    matrix = np.zeros((firsts[-1] + width, outputs))
    matrix[firsts + np.arange(width)[:, None], np.arange(outputs)] = design.taps[phases].T
    with graph.named("resample"):
        padded = graph.pad(wave, -1, design.history, len(matrix) - design.history - 1)
        groups = graph.matmul(frames(padded, len(matrix), inputs), graph.const(matrix, wave.dtype))
        nearest_length = dims.floordiv(2 * wave.shape[-1] * outputs + inputs, 2 * inputs)
        return graph.slice(graph.merge_axes(groups, -2), -1, 0, nearest_length)
