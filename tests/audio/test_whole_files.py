"""An audio file is read whole, or refused with the cause."""

import io
import os
import struct
import threading
from contextlib import closing

import numpy as np
import pytest
import soundfile

import pulsejit
from pulsejit.audio_files.sndfile import Reader

FRAMES = 40_000
PICTURE = np.random.default_rng(1).bytes(100_001)


def encoded(kind, subtype=None, frames=FRAMES, seed=0, **options):
    file = io.BytesIO()
    wave = np.random.default_rng(seed).uniform(-0.3, 0.3, frames)
    soundfile.write(file, wave, 16000, subtype, format=kind, **options)
    return file.getvalue()


def id3v2(body=PICTURE):
    return b"ID3\x03\x00\x00" + bytes(len(body) >> shift & 0x7F for shift in (21, 14, 7, 0)) + body


def ape(body=PICTURE):
    def marker(flags):
        return b"APETAGEX" + struct.pack("<4I8x", 2000, len(body) + 32, 1, flags)

    return marker(0xA000_0000) + body + marker(0x8000_0000)


ID3V1 = b"TAG".ljust(128, b" ")
LYRICS = b"LYRICSBEGIN".ljust(9000, b"a") + b"009000LYRICS200"


def with_data_size(size):
    content = bytearray(encoded("WAV", "PCM_16"))
    content[4:8], content[40:44] = struct.pack("<I", size + 36), struct.pack("<I", size)
    return bytes(content)


def frames_read(path):
    with closing(Reader(str(path))) as reader:
        return sum(iter(lambda: len(reader.read(5000)), 0))


def frames_in(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return frames_read(tmp_path / name)


def chunk(header, name):
    return struct.pack(header, name, len(PICTURE)) + PICTURE + b"\0"


TAGGED = {
    "art.wav": lambda: encoded("WAV") + chunk("<4sI", b"id3 ") + chunk("<4sI", b"LIST"),
    "bare tags.wav": lambda: encoded("WAV") + id3v2() + ID3V1,
    "art.rf64": lambda: encoded("RF64") + chunk("<4sI", b"axml"),
    "art.aiff": lambda: encoded("AIFF") + chunk(">4sI", b"ID3 "),
    "art.caf": lambda: encoded("CAF") + chunk(">4sQ", b"info"),
    "front.mp3": lambda: id3v2() + encoded("MP3") + ID3V1,
    "padded.mp3": lambda: id3v2() + bytes(700) + encoded("MP3") + bytes(20_000),
    "back.mp3": lambda: encoded("MP3") + id3v2(),
    "ape.mp3": lambda: encoded("MP3") + ape() + LYRICS + ID3V1,
    "ape.flac": lambda: encoded("FLAC") + ape(),
    "tag.ogg": lambda: encoded("OGG") + ID3V1,
    "plain.opus": lambda: encoded("OGG", "OPUS"),
}


@pytest.mark.parametrize("name", TAGGED)
def test_tags_and_cover_art_are_harmless(tmp_path, name):
    assert frames_in(tmp_path, name, TAGGED[name]()) == FRAMES


@pytest.mark.parametrize("frames", [1, 700, 5000])
@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("WAV", "GSM610"), ("WAV", "IMA_ADPCM"), ("AU", "G721_32"), ("CAF", "ALAC_16"), ("MP3", None)],
)
def test_codecs_with_blocks_are_not_taken_for_cut_short(tmp_path, kind, subtype, frames):
    assert frames_in(tmp_path, f"in.{kind}", encoded(kind, subtype, frames)) >= frames


def with_hole(content):
    return content[: len(content) // 2] + content[len(content) // 2 + 100 :]


CUT_SHORT = {
    "zero.wav": (lambda: with_data_size(0), "0.0 s.*too short a length"),
    "brief zero.wav": (lambda: with_data_size(0)[:500], "too short a length"),
    "stale.wav": (lambda: with_data_size(64_000), "2.0 s.*ignore-length"),
    "joined.wav": (lambda: encoded("WAV") * 2, "joined"),
    "joined.aiff": (lambda: encoded("AIFF") * 2, "joined"),
    "joined.flac": (lambda: encoded("FLAC") * 2, "joined"),
    "chained.ogg": (lambda: encoded("OGG") + encoded("OGG", seed=1), "chains"),
    "holed.ogg": (lambda: with_hole(encoded("OGG", frames=4 * FRAMES)), "damaged"),
    "twice.ogg": (lambda: encoded("OGG") * 2, "chains"),
    "chained.opus": (lambda: encoded("OGG", "OPUS") + encoded("OGG", "OPUS", seed=1), "chains"),
    "joined.mp3": (lambda: encoded("MP3") * 2, "2.5 s.*joined"),
    "tagged.mp3": (lambda: (id3v2() + encoded("MP3") + ID3V1) * 2, "joined"),
    "padded.mp3": (lambda: id3v2() + bytes(700) + encoded("MP3") * 2, "joined"),
}


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_file_that_would_be_cut_short_is_refused(tmp_path, name):
    content, cause = CUT_SHORT[name]
    with pytest.raises(pulsejit.UsageError, match=cause):
        frames_in(tmp_path, name, content())


@pytest.mark.parametrize("frames", [300, FRAMES])
@pytest.mark.parametrize(("kind", "subtype"), [("MP3", None), ("OGG", None), ("OGG", "OPUS"), ("FLAC", None)])
def test_a_second_stream_is_found_however_short(tmp_path, kind, subtype, frames):
    with pytest.raises(pulsejit.UsageError, match=r"joined|chains"):
        frames_in(
            tmp_path, f"in.{kind}", encoded(kind, subtype, frames) + encoded(kind, subtype, 100, seed=1)
        )


def test_short_mp3_frames_with_no_summary_are_found(tmp_path):
    with pytest.raises(pulsejit.UsageError, match="joined"):
        frames_in(tmp_path, "in.mp3", encoded("MP3") + encoded("MP3", frames=2000).replace(b"Xing", bytes(4)))


needs_pipes = pytest.mark.skipif(os.name != "posix", reason="needs named pipes")


def frames_piped(path, content):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    return frames_read(path)


@needs_pipes
def test_a_stale_header_is_found_in_a_pipe_too(tmp_path):
    with pytest.raises(pulsejit.UsageError, match="too short a length"):
        frames_piped(tmp_path / "pipe", with_data_size(64_000))


@needs_pipes
@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "AIFF", "AU"])
def test_a_tiny_second_file_is_found_in_a_pipe(tmp_path, kind):
    assert frames_piped(tmp_path / "one", encoded(kind) + bytes(100)) == FRAMES
    with pytest.raises(pulsejit.UsageError, match="files were joined"):
        frames_piped(tmp_path / "two", encoded(kind) + encoded(kind, frames=1))


@needs_pipes
@pytest.mark.parametrize("kind", ["CAF", "RF64"])
def test_a_format_that_loses_samples_in_a_pipe_is_refused_there(tmp_path, kind):
    with pytest.raises(pulsejit.UsageError, match=f"{kind} loses samples on a pipe"):
        frames_piped(tmp_path / "pipe", encoded(kind, frames=1000))


@pytest.mark.parametrize("kind", ["RF64", "AU"])
def test_a_tiny_second_file_is_not_taken_for_padding(tmp_path, kind):
    with pytest.raises(pulsejit.UsageError, match="files were joined"):
        frames_in(tmp_path, "in", encoded(kind) + encoded(kind, frames=1))


@pytest.mark.parametrize(("name", "start"), [("a.m4a", b"\0\0\0\x20ftypM4A "), ("a.webm", b"\x1aE\xdf\xa3")])
def test_a_format_that_is_not_read_gets_a_remedy(tmp_path, name, start):
    with pytest.raises(pulsejit.UsageError, match=f"ffmpeg -i .*{name}"):
        frames_in(tmp_path, name, start + bytes(1000))
