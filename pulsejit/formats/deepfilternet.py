"""DeepFilterNet's archive, `config.ini` and three ONNX networks, as one graph from wave to wave.

    wave -> spectrum -> normalised features -> encoder -+-> a gain for each ERB band, for the high bins
                                                        +-> a complex filter over time, for the low bins

DeepFilterNet3 filters the noisy bins. DeepFilterNet2 applies the gains to all bins, and filters the result.

The arithmetic is that of the authors' offline enhancer. Their real-time one also skips stages by
the estimated signal-to-noise ratio, to save time, which changes the sound and is not done here.
"""

import configparser
import math
import posixpath
from dataclasses import dataclass

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from pulsejit import limits
from pulsejit.errors import ModelError, UsageError
from pulsejit.formats.archives import Members
from pulsejit.formats.contents import blaming
from pulsejit.formats.onnx import read as read_onnx
from pulsejit.graph import Graph, Wire, dsp

CONFIG = "config.ini"
NETWORKS = ("enc.onnx", "erb_dec.onnx", "df_dec.onnx")

_DEFAULT_BETA = 0.02
# The running means start on a line from the lowest band or bin to the highest.
_FIRST_LEVELS_DB, _FIRST_MAGNITUDES = (-60, -90), (1e-3, 1e-4)
_LEVEL_FLOOR, _LEVEL_RANGE_DB = 1e-10, 40
_NO_LIMIT_DB = 100  # what is then left of the noise cannot be heard
_TINY = 1e-12
_LARGEST_SIZE = 1 << 14


@dataclass(frozen=True)
class _Config:
    rate: int
    size: int  # of the Fourier transform
    hop: int
    bands: np.ndarray  # [bin, band] of ones
    filtered_bins: int
    taps: int  # of the complex filter
    filter_lookahead: int  # in frames
    feature_lookahead: int
    decay: float  # of the running means, from frame to frame
    post_filter: bool
    beta: float
    gains_come_first: bool  # as in DeepFilterNet2


def read(
    members: Members,
    attenuation_limit: float | None = None,
    post_filter: float | None = None,
    knobs: bool = False,
) -> Graph:
    """A graph from "audio" to "clean", both [1, T]. `post_filter` is a switch, or the filter's strength.

    With `knobs`, the attenuation limit is an input, which starts at the value that is given.
    """
    files = _files(members)
    with blaming(CONFIG):
        config = _config(bytes(files[CONFIG]))
    graph = Graph()
    wave = graph.input("audio", (1, "T"))
    window, overlap = dsp.window_values("vorbis", config.size), config.size - config.hop
    with graph.named("analysis"):
        padded = graph.pad(graph.squeeze(wave, 0), 0, overlap, config.size)
        scaled = window * (2 * config.hop / config.size**2)
        noisy = dsp.stft(padded, config.size, config.hop, scaled, center=False)  # [frame, bin, 2]
    strength = config.post_filter if post_filter is None else post_filter
    clean = _enhanced(noisy, config, files, config.beta if strength is True else strength)
    if knobs:
        start = _NO_LIMIT_DB if attenuation_limit is None else min(attenuation_limit, _NO_LIMIT_DB)
        limit = graph.input("attenuation_limit", (1,), initial=start)
        with graph.named("attenuation_limit"):
            clean = clean + graph.map("exp", limit * (-math.log(10) / 20)) * (noisy - clean)
    elif attenuation_limit is not None:
        with graph.named("attenuation_limit"):
            clean = clean + 10 ** (-attenuation_limit / 20) * (noisy - clean)
    with graph.named("synthesis"):
        summed = dsp.overlap_add(graph.irfft(clean, config.size) * (window * config.size), config.hop)
        graph.output("clean", graph.unsqueeze(graph.slice(summed, 0, overlap, wave.shape[1]), 0))
    graph.rate = config.rate
    return graph


def _files(members: Members) -> Members:
    files = {}
    for name in (CONFIG, *NETWORKS):
        found = [content for path, content in members.items() if posixpath.basename(path) == name]
        if len(found) != 1:
            raise ModelError(f"a DeepFilterNet archive holds one {name}, but this holds {len(found)}")
        files[name] = found[0]
    return files


def _config(text: bytes) -> _Config:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text.decode("utf-8-sig"), CONFIG)
        model = parser.get("train", "model")
        if model not in ("deepfilternet2", "deepfilternet3"):
            raise ModelError(
                f"the model is {model[:40]!r}, but only DeepFilterNet2 and DeepFilterNet3 are read"
            )
        if model == "deepfilternet2":
            _require_one_plain_filter(parser)
        return _settings(parser, gains_come_first=model == "deepfilternet2")
    except (configparser.Error, ValueError, ArithmeticError, UsageError) as error:
        raise ModelError(str(error)[:200]) from error


def _require_one_plain_filter(parser: configparser.ConfigParser) -> None:
    """DeepFilterNet2 can also be trained to blend or repeat its filter, though no published archive is."""
    for key, wanted in (("dfop_method", "df"), ("df_n_iter", "1")):
        if (value := parser.get("deepfilternet", key)) != wanted:
            raise ModelError(f"{key} is {value[:40]!r}, but only {wanted!r} is supported")


def _settings(parser: configparser.ConfigParser, gains_come_first: bool) -> _Config:
    def count(key: str, least: int, most: int) -> int:
        """Some keys have moved between the two sections."""
        moved = parser.has_option("deepfilternet", key) and not parser.has_option("df", key)
        value = parser.getint("deepfilternet" if moved else "df", key)
        if not least <= value <= most:
            raise ModelError(f"{key} is {value}, but must be from {least} to {most}")
        return value

    rate, size = count("sr", 1, limits.PULSE), count("fft_size", 4, _LARGEST_SIZE)
    hop, taps = count("hop_size", 1, size // 2), count("df_order", 1, _LARGEST_SIZE)
    decay = parser.getfloat("df", "norm_alpha", fallback=None)
    if decay is None:
        decay = _rounded_decay(math.exp(-hop / rate / parser.getfloat("df", "norm_tau")))
    beta = parser.getfloat("deepfilternet", "pf_beta", fallback=_DEFAULT_BETA)
    if not (0 < decay < 1 and 0 < beta < math.inf):
        raise ModelError(f"a decay of {decay} or a pf_beta of {beta} is out of range")
    return _Config(
        rate=rate,
        size=size,
        hop=hop,
        bands=dsp.erb_bands(rate, size, count("nb_erb", 1, size), count("min_nb_erb_freqs", 1, size)),
        filtered_bins=count("nb_df", 1, size // 2 - 1),
        taps=taps,
        filter_lookahead=count("df_lookahead", 0, taps - 1),
        feature_lookahead=count("conv_lookahead", 0, _LARGEST_SIZE),
        decay=decay,
        post_filter=parser.getboolean("deepfilternet", "mask_pf", fallback=False),
        beta=beta,
        gains_come_first=gains_come_first,
    )


def _rounded_decay(decay: float) -> float:
    """The networks were trained with three digits of it, or as many more as keep it under 1."""
    return next((round(decay, digits) for digits in range(3, 17) if round(decay, digits) < 1), decay)


def _network(files: Members, name: str, *inputs: Wire, results: int) -> tuple[Wire, ...]:
    """The first `results` outputs of one network."""
    with blaming(name):
        try:
            network = read_onnx(onnx.ModelProto.FromString(bytes(files[name])))
        except (DecodeError, UnicodeDecodeError) as error:
            raise ModelError(f"it is cut short, corrupt or not ONNX ({error})") from error
        outputs = inputs[0].graph.call(network, *inputs, name=name.removesuffix(".onnx"))
        if len(outputs) < results:
            raise ModelError(f"it has {len(outputs)} outputs, where {results} are needed")
        return outputs[:results]


def _features(spectrum: Wire, low: Wire, config: _Config) -> tuple[Wire, Wire]:
    """The bands' levels less their running means, and the low bins over the root of theirs."""
    graph = spectrum.graph

    def running_mean(x: Wire, first: tuple[float, float]) -> Wire:
        return dsp.smooth(x, config.decay, 0, np.linspace(*first, x.shape[1]))

    with graph.named("features"):
        power = dsp.mel(spectrum, config.bands / config.bands.sum(0))
        levels = 10 / math.log(10) * graph.map("log", power + _LEVEL_FLOOR)
        levels = (levels - running_mean(levels, _FIRST_LEVELS_DB)) / _LEVEL_RANGE_DB
        # In digital silence the mean decays to nothing, and the floor keeps 0 / 0 away.
        mean = graph.map("max", running_mean(dsp.magnitude(low), _FIRST_MAGNITUDES), _TINY**2)
        bins = low / graph.unsqueeze(graph.map("sqrt", mean), -1)
        ahead = config.feature_lookahead
        levels, bins = (graph.pad(x, 0, -ahead, ahead) for x in (levels, bins))
        return graph.unsqueeze(levels, 0, 1), graph.unsqueeze(graph.transpose(bins, (2, 0, 1)), 0)


def _enhanced(noisy: Wire, config: _Config, files: Members, beta: float) -> Wire:
    """`beta` is the strength of the post-filter, or 0."""
    graph, split = noisy.graph, config.filtered_bins
    low = graph.slice(noisy, 1, 0, split)
    encoder, band_decoder, filter_decoder = NETWORKS
    *skips, embedding, pathway = _network(files, encoder, *_features(noisy, low, config), results=6)
    (gains,) = _network(files, band_decoder, embedding, *reversed(skips), results=1)
    (coefficients,) = _network(files, filter_decoder, embedding, pathway, results=1)
    if beta and config.gains_come_first:
        gains = gains * _post_filter(gains, beta)

    def with_gains(start: int, stop: int) -> Wire:
        by_bin = graph.matmul(graph.squeeze(gains, 0, 1), config.bands[start:stop].T)
        return graph.slice(noisy, 1, start, stop - start) * graph.unsqueeze(by_bin, -1)

    with graph.named("gains"):
        high = with_gains(split, len(config.bands))
        low = with_gains(0, split) if config.gains_come_first else low
    with graph.named("deep_filter"):
        padded = graph.pad(low, 0, config.taps - 1 - config.filter_lookahead, config.filter_lookahead)
        neighbours = graph.transpose(graph.window(padded, 0, config.taps), (0, 2, 1, 3))
        coefficients = graph.split_axis(graph.squeeze(coefficients, 0), -1, config.taps, 2)
        products = dsp.complex_product(neighbours, coefficients)  # [frame, bin, tap, 2]
        clean = graph.concat([graph.reduce("sum", products, [2], keepdims=False), high], 1)
    if not beta or config.gains_come_first:
        return clean
    with graph.named("post_filter"):
        achieved = graph.map("min", dsp.magnitude(clean) / (dsp.magnitude(noisy) + _TINY), 1)
        return clean * graph.unsqueeze(_post_filter(achieved, beta), -1)


def _post_filter(gain: Wire, beta: float) -> Wire:
    """Valin's post-filter, as a further gain: the lower a gain already is, the more it is lowered."""
    sine = gain.graph.map("sin", gain * (math.pi / 2))
    return (1 + beta) * sine * sine / (sine * sine + beta)
