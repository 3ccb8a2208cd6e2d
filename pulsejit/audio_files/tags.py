"""Telling the tags that may follow a file's audio from audio that the decoder never reached.

Every kind of tag states its own size, so they are stepped over without being understood.
"""

import re
import struct

# The header of a chunk, by libsndfile's name for the format: a name of four letters, then a size.
# WAV may be of either byte order. A W64 name is 16 bytes long, and its size counts the header too.
_RIFF = ("<4sI", ">4sI")
_CHUNK_HEADERS = {
    "WAV": _RIFF,
    "WAVEX": _RIFF,
    "RF64": _RIFF,
    "AIFF": (">4sI",),
    "SVX": (">4sI",),
    "CAF": (">4sQ",),
    "W64": ("<4s12xQ",),
}
_CHUNK_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_AUDIO_CHUNKS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"caff", b"data", b"SSND", b"BODY")
_ALIGNMENT = 8  # no format pads a chunk further
_ID3V2 = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
_ID3V2_HEADER_BYTES, _ID3V1_BYTES, _APE_FOOTER_BYTES, _LYRICS_FOOTER_BYTES = 10, 128, 32, 15
_ID3V2_HAS_FOOTER, _APE_HAS_HEADER = 0x10, 1 << 31


def untagged(rest: bytes, kind: str) -> bytes:
    """Those of the last bytes of a file of the format `kind` that belong to no tag."""
    end = len(rest)
    while end > 0 and (size := _size_of_tag_before(rest, end)):
        end -= size
    rest = rest[: max(end, 0)]
    if kind in ("MP3", "OGG", "FLAC"):  # in these, zeros are padding and cannot be samples
        rest = rest.rstrip(b"\0")
    # The decoder may stop a little before an appended tag, at frames that hold the encoder's padding.
    if tag := _ID3V2.search(rest) if kind not in _CHUNK_HEADERS else None:
        return rest[: tag.start()] + rest[tag.start() + id3v2_size(rest[tag.start() :]) :]
    position = 0
    while following := _end_of_chunk(rest, position, kind):
        position = following
    return rest[position + id3v2_size(rest[position:]) :]


def id3v2_size(content: bytes) -> int:
    """The size of the ID3v2 tag with which `content` starts, or 0."""
    if not _ID3V2.match(content):
        return 0
    size = 0
    for seven_bits in content[6:_ID3V2_HEADER_BYTES]:
        size = size << 7 | seven_bits
    return size + _ID3V2_HEADER_BYTES * (2 if content[5] & _ID3V2_HAS_FOOTER else 1)


def _size_of_tag_before(rest: bytes, end: int) -> int:
    """The size of the ID3v1, APE or Lyrics3 tag that ends at `end`, or 0."""
    tail = rest[max(end - _ID3V1_BYTES, 0) : end]
    if len(footer := tail[-_APE_FOOTER_BYTES:]) == _APE_FOOTER_BYTES and footer.startswith(b"APETAGEX"):
        size, flags = struct.unpack("<12xI4xI8x", footer)
        return size + (_APE_FOOTER_BYTES if flags & _APE_HAS_HEADER else 0)
    if lyrics := re.fullmatch(rb"([0-9]{6})LYRICS200", tail[-_LYRICS_FOOTER_BYTES:]):
        return int(lyrics[1]) + _LYRICS_FOOTER_BYTES
    return _ID3V1_BYTES if len(tail) == _ID3V1_BYTES and tail.startswith(b"TAG") else 0


def _end_of_chunk(rest: bytes, position: int, kind: str) -> int | None:
    """Where the chunk that starts at `position`, or after its padding, ends. None for audio."""
    for start in range(position, position + _ALIGNMENT):
        for header in _CHUNK_HEADERS.get(kind, ()):
            contents = start + struct.calcsize(header)
            if contents > len(rest):
                return None
            name, size = struct.unpack_from(header, rest, start)
            if name in _AUDIO_CHUNKS:
                return None
            end = (start if kind == "W64" else contents) + size
            if _CHUNK_NAME.fullmatch(name) and contents <= end <= len(rest):
                return end
    return None
