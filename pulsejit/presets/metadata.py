"""The presets that exporters write into a file's metadata. Each function reads one family of keys."""

import math
from collections.abc import Callable

import numpy as np

from pulsejit import limits
from pulsejit.errors import ModelError
from pulsejit.formats.outline import Outline
from pulsejit.graph.dims import Dim
from pulsejit.inference.options import Options, merged
from pulsejit.presets.preset import Preset

_WINDOWS = {"hann": "hann", "hann_sqrt": "sqrt-hann", "hamming": "hamming", "vorbis": "vorbis"}


class _Keys:
    def __init__(self, outline: Outline) -> None:
        self.text = outline.metadata
        self.shapes = {name: port.shape or () for name, port in outline.inputs.items()}
        self.outputs = outline.outputs
        self.signal = next(iter(self.shapes))  # these exporters all put it first

    def integers(self, *keys: str) -> tuple[int, ...] | None:
        """The value of each key, if all are there and are whole numbers."""
        try:
            return tuple(int(self.text[key]) for key in keys)
        except (KeyError, ValueError):
            return None

    def input_named(self, *names: str) -> str | None:
        return next((name for name in names if name in self.shapes), None)

    def windows(self, size: int, advance: int, usual_axis: int) -> Preset:
        """Calls on `size` frames of the signal. Its time axis is the one that has them, or else the usual one."""
        shape = self.shapes[self.signal]
        fitting = [
            axis
            for axis, extent in enumerate(shape)
            if axis and (extent == size or not isinstance(extent, int))
        ]
        if not fitting or min(size, advance) < 1 or (len(fitting) > 1 and usual_axis not in fitting):
            return Preset()
        axis = fitting[0] if len(fitting) == 1 else usual_axis
        framing = {"axes": {self.signal: axis}, "advance": {self.signal: advance}}
        if shape[axis] == size:
            return Preset(framing=framing)
        return Preset(call={"shapes": {self.signal: _filled(shape, {axis: size})}}, framing=framing)


def _filled(shape: tuple[Dim, ...], extents: dict[int, int]) -> tuple[int, ...]:
    """The other open extents are batches."""
    return tuple(
        extents.get(axis, extent if isinstance(extent, int) else 1) for axis, extent in enumerate(shape)
    )


def _stft(keys: _Keys) -> Preset:
    """sherpa-onnx's denoisers and DPDFNet. An STFT that is not the centred, unscaled one is left to the user."""
    sizes, window = keys.integers("n_fft", "hop_length"), _WINDOWS.get(keys.text.get("window_type", ""))
    usual = {"center": ("1", "true"), "normalized": ("0", "false"), "pad_mode": ("reflect",)}
    if not sizes or not window or min(sizes) < 1 or sizes[0] // 2 + 1 not in keys.shapes[keys.signal]:
        return Preset()
    if any(keys.text.get(key, values[0]).lower() not in values for key, values in usual.items()):
        return Preset()
    (length,) = keys.integers("window_length") or sizes[:1]
    front_end: Options = {"stft": (*sizes, window if length == sizes[0] else f"{window}:{length}")}
    if (rate := keys.integers("sample_rate")) and rate[0] > 0:
        front_end["rate"] = rate[0]
    return Preset(front_end=front_end)


def _starting_norms(keys: _Keys) -> Preset:
    """DPDFNet keeps all its state in one vector, which starts with two running norms that do not start at zero."""
    names = ("erb_norm_init", "spec_norm_init")
    if not all(name in keys.text for name in names) or len(keys.shapes) != 2:
        return Preset()
    state, shape = list(keys.shapes.items())[1]
    shape = _filled(shape, {})
    limits.require(f"the size in bytes of {state!r}", 4 * math.prod(shape), limits.STATE_BYTES)
    try:
        norms = np.array(",".join(keys.text[name] for name in names).split(","), np.float32)
        start = np.pad(norms, (0, math.prod(shape) - len(norms))).reshape(shape)
    except ValueError as error:
        raise ModelError(f"the metadata {' and '.join(names)} are not numbers that fit {state!r}") from error
    return Preset(always={"initial": {state: start}})


def _state_shapes(keys: _Keys) -> Preset:
    """sherpa-onnx gives an input's shape as `NAME_shape`, or its extents as `NAME_dim1` and so on."""
    shapes = {}
    for name, shape in keys.shapes.items():
        listed = keys.text.get(f"{name}_shape", "").split(",")
        texts = (
            listed
            if len(listed) == len(shape)
            else [keys.text.get(f"{name}_dim{n}", "") for n in range(len(shape))]
        )
        extents = {
            n: int(text) for n, text in enumerate(texts) if text.isdecimal() and not isinstance(shape[n], int)
        }
        if extents:
            shapes[name] = _filled(shape, extents)
    return Preset(call={"shapes": shapes} if shapes else {})


def _icefall_chunks(keys: _Keys) -> Preset:
    """A call reads `T` frames of [batch, time, feature], and the next starts `decode_chunk_len` later.

    A Zipformer counts the frames that it has given. A Conformer leaves that to its caller, at `chunk_size` a call.
    """
    if not (sizes := keys.integers("T", "decode_chunk_len")):
        return Preset()
    preset, chunk = keys.windows(sizes[0], sizes[1], usual_axis=1), keys.integers("chunk_size")
    count = keys.input_named("processed_lens")
    if count and chunk and chunk[0] > 0 and not any(count in output for output in keys.outputs):
        preset.call["counters"] = {count: chunk[0]}
    return preset


def _nemo_chunks(keys: _Keys) -> Preset:
    """The same for [batch, feature, time], with a second input that says how many frames are real."""
    if not (sizes := keys.integers("window_size", "chunk_shift")):
        return Preset()
    preset = keys.windows(sizes[0], sizes[1], usual_axis=2)
    if preset.framing and (length := keys.input_named("length")):
        preset.call["constants"] = {length: sizes[0]}
    return preset


def _wenet_chunks(keys: _Keys) -> Preset:
    """WeNet's caller keeps the position, and a mask of the attention cache's filled part. Both count output frames."""
    sizes = keys.integers("chunk_size", "left_chunks", "right_context")
    subsampling = keys.integers("subsampling_rate") or keys.integers("subsampling_factor")
    cache = keys.input_named("att_cache", "attn_cache")
    if not sizes or not subsampling or not cache or sizes[0] < 1:
        return Preset()
    (chunk, left_chunks, right_context), (factor,) = sizes, subsampling
    if left_chunks < 0:
        raise ModelError(
            "cannot stream this export: its attention cache grows without end, as its metadata has left_chunks "
            f"{left_chunks}. Export it with a positive --num_decoding_left_chunks"
        )
    preset, cached = (
        keys.windows((chunk - 1) * factor + right_context + 1, chunk * factor, 1),
        chunk * left_chunks,
    )
    call = preset.call
    call.setdefault("shapes", {})[cache] = _filled(keys.shapes[cache], {2: cached})
    if mask := keys.input_named("att_mask", "attn_mask"):
        call["shapes"][mask] = _filled(keys.shapes[mask], {2: cached + chunk})
        call["masks"] = {mask: chunk}
    if keys.input_named("offset"):
        call |= {"counters": {"offset": chunk}, "initial": {"offset": cached}}
    if keys.input_named("required_cache_size"):
        call["constants"] = {"required_cache_size": cached}
    return preset


_FAMILIES: tuple[Callable[[_Keys], Preset], ...] = (
    _stft,
    _starting_norms,
    _state_shapes,
    _icefall_chunks,
    _nemo_chunks,
    _wenet_chunks,
)


def from_metadata(outline: Outline) -> Preset:
    parts: dict[str, Options] = vars(Preset())
    if outline.metadata and outline.inputs:
        for family in _FAMILIES:
            found = vars(family(_Keys(outline)))
            parts = {name: merged(options, found[name]) for name, options in parts.items()}
    return Preset(**parts)
