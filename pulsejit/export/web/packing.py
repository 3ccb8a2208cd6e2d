"""A starting state in few bytes. It is mostly zeros, or histories of one settled frame again and again.

The packed form is 32-bit words, in records that each add to the state so far:

    | count | that many words | distance | length |     then `length` words, each equal to the one `distance` back
"""

import numpy as np

from pulsejit.artifact.artifact import Artifact

_WORD = np.dtype("<u4")
_SHORTEST_REPEAT = 8  # words; a record costs three


def packed_initial(artifact: Artifact) -> bytes:
    padding = bytes(-len(artifact.initial) % _WORD.itemsize)
    words = np.frombuffer(bytes(artifact.initial) + padding, _WORD)
    frame_bytes = {
        memory.strides[memory.axis] * memory.dtype.itemsize for memory in artifact.memories if memory.slots
    }
    distances = {1, *(max(1, size // _WORD.itemsize) for size in frame_bytes)}
    repeats = sorted(repeat for distance in distances for repeat in _repeats(words, distance))
    records, done = list[np.ndarray](), 0
    for start, stop, distance in [*repeats, (len(words), len(words), 1)]:
        start = max(start, done)
        if stop - start >= _SHORTEST_REPEAT or stop == len(words):
            records += [np.array([start - done]), words[done:start], np.array([distance, stop - start])]
            done = stop
    return np.concatenate(records).astype(_WORD).tobytes()


def _repeats(words: np.ndarray, distance: int) -> list[tuple[int, int, int]]:
    """(start, stop, distance) of each long run of words that equal the ones `distance` before them."""
    same = np.pad(words[distance:] == words[:-distance], 1)
    edges = (np.flatnonzero(same[1:] != same[:-1]) + distance).reshape(-1, 2)
    long_runs = edges[edges[:, 1] - edges[:, 0] >= _SHORTEST_REPEAT]
    return [(start, stop, distance) for start, stop in long_runs.tolist()]
