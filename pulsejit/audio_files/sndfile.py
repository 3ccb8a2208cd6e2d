"""Reading and writing audio files with libsndfile, clear of the places where it loses samples or crashes."""

import io
import os
import shlex
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from pulsejit.audio_files import streams, tags
from pulsejit.errors import UsageError

# libsndfile puts the header of SD2 in a second file, and garbles the last block of PAF and SDS.
FORMATS = soundfile.available_formats().keys() - {"SD2", "PAF", "SDS"}

_SUBTYPES = {"FLOAT": None, "PCM_24": "rounded to 24 bits", "PCM_16": "rounded to 16 bits"}
_SMALL_FORMATS, _SMALL_BYTES = ("WAV", "WAVEX", "AIFF"), (1 << 32) - (1 << 16)  # their sizes are 32 bits
_NOT_FROM_PIPES = ("CAF", "RF64")  # libsndfile skips all of CAF's audio there, and 8 bytes of RF64's
_HIGHEST_RATE = (1 << 31) - 1
_VORBIS_RATE, _VORBIS_CHANNELS = 200_000, 255  # past either, the encoder crashes
_ENCODER_FRAMES = 1 << 15  # the Vorbis encoder puts a whole write on the stack
_SYSTEM_ERROR = 2  # SF_ERR_SYSTEM
_UNKNOWN_LENGTH = (1 << 63) - 1  # SF_COUNT_MAX
_PADDING_BYTES = 1 << 12  # what encoders and recorders put after the last sample is shorter
_OGG_TRIM_SECONDS = 0.1  # a stream's first page may start this much before its audio
_LARGEST_TAGS = 1 << 26
_MP3_JUNK_BYTES = 1 << 17  # the decoder gives up sooner

# Why the decoder stops early in each format, and what to do about it.
_CONVERT = "convert it: ffmpeg -i {} whole.wav"
_STALE_HEADER = (
    "Its header gives too short a length, as when a recording was interrupted or files were joined",
    "recover it: sox --ignore-length {} whole.wav",
)
_CAUSES = {
    "MP3": ("It is damaged, or several files joined, or its header does not give its true length", _CONVERT),
    "OGG": ("It is damaged, or chains several streams, of which only the first is decoded", _CONVERT),
    "FLAC": ("It is several files joined, or its header gives too short a length", _CONVERT),
}


class _Sequential(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file.

    That empties the bit reservoir of an MP3, which silences the frames that follow, and fails at the end of
    a FLAC file that does not state its length.
    """

    def seekable(self) -> bool:
        return False


def _system_name(path: str | Path) -> str | bytes:
    """soundfile opens any text on Windows. Elsewhere, only bytes can spell every name."""
    return os.fspath(path) if os.name == "nt" else os.fsencode(path)


class Reader:
    """An audio file, read once from start to end. `length` is None if the file does not state it.

    libsndfile trusts a file's header, and stops without a word where a first stream ends. So a file is
    refused if the decoder stops well before its end and what is left is more than tags, or if a second stream begins.
    """

    def __init__(self, name: str) -> None:
        self.name, self._position, self._open = name, 0, ExitStack()
        with ExitStack() as opened:
            try:
                # The system says why a file cannot be read, and libsndfile does not.
                self._raw = opened.enter_context(open(name, "rb", buffering=0))
                # A pipe can be opened only once. A file goes by its name, which helps to recognise MP3.
                source = _system_name(name) if self._raw.seekable() else os.dup(self._raw.fileno())
                self._file = opened.enter_context(_Sequential(source))
            except OSError as error:
                raise UsageError(f"cannot read {name}: {error.strerror}") from error
            except soundfile.LibsndfileError as error:
                raise UsageError(
                    f"cannot read {name} as audio: {error.error_string} WAV, FLAC, Ogg and MP3 are read. "
                    f"Convert m4a, AAC, webm or video first: ffmpeg -i {shlex.quote(name)} converted.wav"
                ) from error
            except TypeError as error:  # how soundfile asks for the format of a .raw file
                raise UsageError(f"{name} has no header; pipe raw PCM in, with - as the input") from error
            if (kind := self._file.format) in _NOT_FROM_PIPES and not self._raw.seekable():
                raise UsageError(f"cannot read {name}: {kind} loses samples on a pipe; give a file, or WAV")
            self.channels, self.rate = self._file.channels, self._file.samplerate
            self.length = self._file.frames if self._file.frames < _UNKNOWN_LENGTH else None
            if self.length is not None and self._raw.seekable():  # found now, before any work is done
                # Ogg and FLAC seek by bisection, which may land in a second stream.
                skip = 0 if self._file.format in ("OGG", "FLAC") else max(self.length - 1, 0)
                self._require_nothing_after(self.length, skip)
            self._open = opened.pop_all()

    def read(self, count: int) -> np.ndarray:
        try:
            # Asked for more than is left, a decoder trips on a tag at the file's end.
            wanted = min(count, self._file.frames - self._position)
            audio = self._file.read(wanted, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise UsageError(f"cannot read {self.name} to its end: {error.error_string}") from error
        self._position += len(audio)
        if count and not len(audio) and (self._position != self.length or not self._raw.seekable()):
            self._require_nothing_after(self._position)
            # Only Ogg's decoder steps over damage, and its length is exact, unlike that of MP3.
            lost = (self.length or 0) - self._position
            if self._file.format == "OGG" and lost > self.rate * _OGG_TRIM_SECONDS:
                raise UsageError(f"{self.name} is damaged: {lost / self.rate:.1f} s of it cannot be decoded")
        return audio

    def close(self) -> None:
        self._open.close()

    def _require_nothing_after(self, frames: int, skip: int = 0) -> None:
        """Refuse the file if audio follows its first `frames` frames, of which `skip` need no decoding."""
        kind = self._file.format
        try:
            # A pipe is already where the decoder left it, and has given at least a byte for each frame.
            used, arrived = (
                _decode_again(self._raw, kind, frames, skip) if self._raw.seekable() else (frames, True)
            )
            rest = bytearray()
            while len(rest) < _LARGEST_TAGS and (more := self._raw.read(io.DEFAULT_BUFFER_SIZE)):
                rest += more
            is_chained = self._raw.seekable() and streams.is_chained(self._raw, kind)
        except (OSError, soundfile.LibsndfileError) as error:
            raise UsageError(f"cannot read {self.name} to its end: {error}") from error
        left = tags.untagged(bytes(rest), kind)
        # An MP3's length may be a guess. A seek past its true end leaves some frames, which `read` does reach.
        is_joined = is_chained or (arrived and streams.holds_stream(left, kind))
        if is_joined or len(left) > min(_PADDING_BYTES, used):
            cause, command = _CAUSES.get(kind, _STALE_HEADER)
            raise UsageError(
                f"cannot read {self.name} to its end: the decoder would stop at {frames / self.rate:.1f} s, "
                f"with more of the file to come. {cause}; {command.format(shlex.quote(self.name))}"
            )


class _Tail:
    """A file from `start` on, as soundfile reads files."""

    def __init__(self, raw: io.FileIO, start: int) -> None:
        self._raw, self._start, self.readinto = raw, start, raw.readinto
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._raw.seek(offset + (self._start if whence == os.SEEK_SET else 0), whence) - self._start

    def tell(self) -> int:
        return self._raw.tell() - self._start


def _decode_again(raw: io.FileIO, kind: str, frames: int, skip: int) -> tuple[int, bool]:
    """Leave `raw` where a decoder stands after `frames` frames. Returns the bytes used, and whether it got there."""
    tail = _Tail(raw, _first_frame(raw) if kind == "MP3" else 0)
    with _Sequential(tail) as decoder:
        left = frames
        if skip and soundfile.SoundFile.seekable(decoder):
            left -= decoder.seek(min(skip, decoder.frames))
        while left > 0 and (count := len(decoder.read(min(left, _ENCODER_FRAMES), "int16"))):
            left -= count
    return tail.tell(), left <= 0


def _first_frame(raw: io.FileIO) -> int:
    """Without a file's name, libsndfile recognises MP3 only if nothing is in front of a frame."""
    start = raw.seek(0)
    while size := tags.id3v2_size(raw.read(_PADDING_BYTES)):
        start = raw.seek(start + size)
    raw.seek(start)
    frame = streams.MP3_FRAME.search(raw.read(_MP3_JUNK_BYTES))
    return start + (frame.start() if frame else 0)


class Writer:
    """An audio file in the most faithful encoding of its format. `change` says what that does to floats."""

    def __init__(self, path: Path, kind: str, channels: int, rate: int) -> None:
        self.path, self.kind, self.channels, self.rate, self.frames = path, kind, channels, rate, 0
        subtype = next((name for name in _SUBTYPES if soundfile.check_format(kind, name)), None)
        self.change = _SUBTYPES[subtype] if subtype else "encoded with loss"
        if rate > _HIGHEST_RATE or (kind == "OGG" and (rate > _VORBIS_RATE or channels > _VORBIS_CHANNELS)):
            raise self._unfit()
        path.touch()  # the system says why a file cannot be made, and libsndfile does not
        try:
            self._file = soundfile.SoundFile(_system_name(path), "w", rate, channels, subtype, format=kind)
        except soundfile.LibsndfileError as error:
            raise (_write_error(error) if error.code == _SYSTEM_ERROR else self._unfit()) from error

    def _unfit(self) -> UsageError:
        return UsageError(f"{self.kind} cannot hold {self.channels} channel(s) at {self.rate} Hz; use .wav")

    def write(self, audio: np.ndarray) -> None:
        self.frames += len(audio)
        if self.kind in _SMALL_FORMATS and self.frames * self.channels * audio.itemsize > _SMALL_BYTES:
            raise UsageError(f"the output is past the 4 GB that {self.kind} holds; write .rf64 or .w64")
        try:
            for start in range(0, len(audio), _ENCODER_FRAMES):
                self._file.write(audio[start : start + _ENCODER_FRAMES])
        except soundfile.LibsndfileError as error:
            raise _write_error(error) from error

    def close(self) -> None:
        try:
            self._file.close()
        except soundfile.LibsndfileError as error:
            raise _write_error(error) from error

    def finish(self) -> None:
        """Close the file and read its header back, as libsndfile changes what does not fit without a word."""
        self.close()
        try:
            stored = soundfile.info(_system_name(self.path))
        except soundfile.LibsndfileError as error:
            if self.frames:
                raise _write_error(error) from error
            raise UsageError(f"the output is empty, which {self.kind} cannot hold; use .wav") from error
        if stored.samplerate != self.rate:
            raise self._unfit()
        if stored.frames != self.frames:
            raise OSError(f"it holds {stored.frames} of {self.frames} frames; is the disk full?")


def _write_error(error: soundfile.LibsndfileError) -> OSError:
    full = error.code == _SYSTEM_ERROR
    return OSError("the system refused a write; is the disk full?" if full else error.error_string)
