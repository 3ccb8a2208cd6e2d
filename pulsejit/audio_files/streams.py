"""Finding a second stream that is joined to a file, by the marks with which streams begin.

A short one cannot be told from padding by its size, and a decoder that reads ahead may have swallowed all of it.
"""

import io
import mmap
import re
from collections import Counter

MP3_FRAME = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x00-\xef]")
_MP3_SUMMARY = re.compile(rb"(?:Xing|Info)\0\0\0[\x00-\x0f]|VBRI\0\x01")  # in a stream's first frame
_MP3_RATE_BITS = 0x0C
_MP3_SPARE_HEADERS = 3  # two frames of padding may follow the audio, and their bytes may look like a third
_OGG_PAGE = b"OggS\0"  # then come flags, of which 2 marks a stream's first page
_OGG_FIRST_PAGE, _OGG_LATER_PAGE = (
    re.compile(_OGG_PAGE + rb"\x02\0{8}"),
    re.compile(_OGG_PAGE + rb"[\0\1\4\5]"),
)
_FLAC_START = re.compile(rb"fLaC[\x00\x80]\0\0\x22")  # STREAMINFO, of 34 bytes, is always first
_PCM_FILE_START = re.compile(rb"(?:RIF[FX]|RF64)....WAVE|FORM....AIF[FC]|\.snd\0\0", re.DOTALL)
# What the first stream has, and what only a second one has after that. Ogg's simultaneous streams all begin first.
_MARKS = {"OGG": (_OGG_LATER_PAGE, _OGG_FIRST_PAGE), "FLAC": (_FLAC_START, _FLAC_START)}


def is_chained(file: io.FileIO, kind: str) -> bool:
    """Whether a second stream begins anywhere in an Ogg or FLAC file."""
    if kind not in _MARKS:
        return False
    own, other = _MARKS[kind]
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        first = own.search(content)
        return bool(first and other.search(content, first.end()))


def holds_stream(rest: bytes, kind: str) -> bool:
    """Whether the untagged bytes that a decoder has left are of another stream."""
    if kind == "OGG":
        return _OGG_PAGE in rest
    if kind != "MP3":
        return bool((_FLAC_START if kind == "FLAC" else _PCM_FILE_START).search(rest))
    # Any bytes may look like a frame's header by chance, but a stream's headers agree in version, layer and rate.
    alike = Counter((header[1], header[2] & _MP3_RATE_BITS) for header in MP3_FRAME.findall(rest))
    return bool(_MP3_SUMMARY.search(rest)) or max(alike.values(), default=0) > _MP3_SPARE_HEADERS
