"""DeepFilterNet's archive, `config.ini` and three ONNX networks, as one graph from wave to wave.

    wave -> spectrum -> normalised features -> encoder -+-> a gain for each ERB band, for the high bins
                                                        +-> a complex filter over time, for the low bins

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


def read(members: Members, attenuation_limit: float | None = None, post_filter: float | None = None) -> Graph:
    """A graph from "audio" to "clean", both [1, T]. `post_filter` is a switch, or the filter's strength."""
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
    clean = _enhanced(noisy, config, files)
    strength = config.post_filter if post_filter is None else post_filter
    if strength:
        clean = _post_filtered(clean, noisy, config.beta if strength is True else strength)
    if attenuation_limit is not None:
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
        if model != "deepfilternet3":
            raise ModelError(
                f"the model is {model[:40]!r}, but only DeepFilterNet3 is read, as by its authors' own "
                "runtime; use DeepFilterNet3_onnx.tar.gz or DeepFilterNet3_ll_onnx.tar.gz"
            )
        return _settings(parser)
    except (configparser.Error, ValueError, ArithmeticError, UsageError) as error:
        raise ModelError(str(error)[:200]) from error


def _settings(parser: configparser.ConfigParser) -> _Config:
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


def _enhanced(spectrum: Wire, config: _Config, files: Members) -> Wire:
    graph, split = spectrum.graph, config.filtered_bins
    low, high = graph.slice(spectrum, 1, 0, split), graph.slice(spectrum, 1, split, len(config.bands) - split)
    encoder, band_decoder, filter_decoder = NETWORKS
    *skips, embedding, pathway = _network(files, encoder, *_features(spectrum, low, config), results=6)
    (gains,) = _network(files, band_decoder, embedding, *reversed(skips), results=1)
    (coefficients,) = _network(files, filter_decoder, embedding, pathway, results=1)
    with graph.named("gains"):
        by_bin = graph.matmul(graph.squeeze(gains, 0, 1), config.bands[split:].T)
        high = high * graph.unsqueeze(by_bin, -1)
    with graph.named("deep_filter"):
        padded = graph.pad(low, 0, config.taps - 1 - config.filter_lookahead, config.filter_lookahead)
        neighbours = graph.transpose(graph.window(padded, 0, config.taps), (0, 2, 1, 3))
        coefficients = graph.split_axis(graph.squeeze(coefficients, 0), -1, config.taps, 2)
        products = dsp.complex_product(neighbours, coefficients)  # [frame, bin, tap, 2]
        return graph.concat([graph.reduce("sum", products, [2], keepdims=False), high], 1)


def _post_filtered(clean: Wire, noisy: Wire, beta: float) -> Wire:
    """Valin's post-filter: the lower a bin's gain already is, the more it is lowered."""
    graph = clean.graph
    with graph.named("post_filter"):
        gain = graph.map("min", dsp.magnitude(clean) / (dsp.magnitude(noisy) + _TINY), 1)
        sine = graph.map("sin", gain * (math.pi / 2))
        return clean * graph.unsqueeze((1 + beta) * sine * sine / (sine * sine + beta), -1)
