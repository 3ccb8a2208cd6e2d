"""What the names of ports and of symbols say about them, by the habits of those who export models."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# Words that say on which side of a call a port is. Those of succession also say that it is a state.
_SUCCESSION = {"new", "next", "updated", "present", "prev", "previous", "old", "past"}
_SIDES = {"in", "input", "inputs", "init", "initial", "out", "output", "outputs", "final", "n", "r", "i", "o"}
_MEMORIES = {"state", "states", "cache", "caches", "cached", "hidden", "memory", "mem", "history", "carry"}
_CELLS = {"h", "c", "cell", "buffer", "buf"}  # states too, but only beside an output of the same name
_SIGNALS = {
    *(
        "audio",
        "wav",
        "wave",
        "waveform",
        "signal",
        "sample",
        "samples",
        "speech",
        "chunk",
        "frame",
        "frames",
    ),
    *("spec", "spectrum", "spectrogram", "stft", "mag", "magnitude", "real", "imag", "mel", "mask"),
    *("feat", "feats", "feature", "features", "emb", "embedding", "speaker", "cond", "gain", "gains"),
    *("mix", "mixture", "noisy", "clean", "enh", "enhanced", "mic", "ref", "far", "near", "left", "right"),
    *("logit", "logits", "prob", "probs", "score", "scores", "vad", "len", "lens", "length", "lengths"),
}
_BATCHES = {"batch", "batchsize", "nbatch", "bs", "bsz", "b"}
_TIMES = {
    *("t", "time", "times", "timesteps", "steps", "seq", "sequence", "seqlen", "len", "length", "duration"),
    *("frame", "frames", "nframes", "sample", "samples", "nsamples"),
}


class Namesake(NamedTuple):
    """The output that is named after an input."""

    output: str
    says_state: bool  # true of `h`/`hn` and `x`/`new_x`, but not of `a_in`/`a_out`


def _words(name: str) -> list[str]:
    name = re.sub(r"^serving_default_|:0$|(?<=past)_key_values", "", name)
    found = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    return [part for word in found for part in (word if word in ("hn", "cn") else [word])]


def _stem(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word not in _SIDES | _SUCCESSION)


def is_memory(port: str) -> bool:
    return not _MEMORIES.isdisjoint(_words(port))


def is_signal(port: str) -> bool:
    """Whether the name is that of a signal, a result or a knob, and so not of a state."""
    plain = _stem(port) in (("x",), ("y",)) or port.lower() in ("input", "output")
    return not is_memory(port) and (plain or not _SIGNALS.isdisjoint(_words(port)))


def _symbol_words(symbol: str) -> list[str]:
    """None for a symbol such as `frames_0`, which a tool made from an input's name and an axis."""
    return [] if re.search(r"_\d+$", symbol) else _words(symbol)


def is_batch(symbol: str) -> bool:
    words = _symbol_words(symbol)
    return "batch" in words or "".join(words) in _BATCHES


def is_time(symbol: str) -> bool:
    return not is_batch(symbol) and not _TIMES.isdisjoint(_symbol_words(symbol))


def namesakes(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, Namesake]:
    """The inputs that share their name, apart from words such as "in" and "new", with exactly one output."""
    sides: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in outputs:
        sides[_stem(name)][1].append(name)
    for name in inputs:
        stem = _stem(name)
        starts_at_zero = stem[-1:] == ("0",) and len(stem) > 1 and stem not in sides  # `h0` goes with `hn`
        sides[stem[:-1] if starts_at_zero else stem][0].append(name)
    found = {}
    for stem, (taken, given) in sides.items():
        if stem and len(taken) == len(given) == 1:
            words = {*_words(taken[0]), *_words(given[0])}
            found[taken[0]] = Namesake(given[0], not words.isdisjoint(_SUCCESSION | _MEMORIES | _CELLS))
    return found
