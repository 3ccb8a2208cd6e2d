"""Finding PortAudio devices, and opening a stream whose callback is native code."""

import atexit
import threading
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any, Protocol

from pulsejit.errors import UsageError
from pulsejit.system import extras

_PATIENCE_SECONDS = 0.5

Device = dict[str, Any]  # as sounddevice describes one
Choice = int | str | Sequence[int | str | None] | None  # a number or part of a name, or a pair of them


class PortAudioStream(Protocol):
    active: bool
    cpu_load: float
    latency: tuple[float, float]

    def close(self) -> None: ...


def portaudio() -> ModuleType:
    """The sounddevice module."""
    try:
        sd = extras.imported("sounddevice", "live", "live audio")
    except UsageError:
        raise
    except Exception as error:  # an OSError for a missing library, or the module's own PortAudioError
        raise UsageError(f"live audio needs PortAudio (libportaudio2 on Debian): {error}") from error
    _guard_the_exit(sd)
    return sd


@cache
def _guard_the_exit(sd: ModuleType) -> None:
    """sounddevice shuts PortAudio down at exit, and PortAudio 19.6 then aborts if its JACK server has gone."""

    @atexit.register  # handlers run last first, so this comes before sounddevice's
    def skip_the_shutdown() -> None:
        if _has_lost_jack(sd):
            sd._lib.Pa_Initialize()  # PortAudio counts its users, and shuts down only when the last one leaves


def _has_lost_jack(sd: ModuleType) -> bool:
    """Whether PortAudio joined a JACK server, and can no longer open its output."""
    try:
        jack = next((api for api in sd.query_hostapis() if "JACK" in api["name"]), None)
    except sd.PortAudioError:  # it has been shut down already
        return False
    if jack is None:
        return False
    try:
        # Never started, so it makes no sound. A server with no output counts as lost, which does no harm.
        device = sd.query_devices(jack["default_output_device"])
        sd.RawOutputStream(device["default_samplerate"], 0, device["index"], 1, "float32").close()
    except (sd.PortAudioError, ValueError):
        return True
    return False


def find(device: Choice) -> list[Device]:
    """The input and the output device."""
    sd = portaudio()
    pair = device if isinstance(device, tuple | list) else (device, device)
    if len(pair) != 2 or not all(isinstance(item, int | str | None) for item in pair):
        raise UsageError(f"device={device!r} is not a number, a name, or an (input, output) pair of them")
    found = []
    for kind, wanted in zip(("input", "output"), pair):
        try:
            found.append(sd.query_devices(wanted, kind))
        except (ValueError, OverflowError, sd.PortAudioError) as error:
            known = [f"{d['index']} {d['name']!r}" for d in sd.query_devices() if d[f"max_{kind}_channels"]]
            missing = f"default audio {kind}" if wanted is None else f"audio {kind} {wanted!r}, or several"
            listed = ", ".join(known) or "none"
            raise UsageError(f"there is no {missing}; the {kind} devices are: {listed}") from error
    return found


def accept(devices: list[Device], channels: tuple[int, int], rate: float) -> bool:
    """Whether the input and the output device can both run at a sample rate."""
    sd = portaudio()
    try:
        for check, device, count in zip(
            (sd.check_input_settings, sd.check_output_settings), devices, channels
        ):
            check(device["index"], count, "float32", samplerate=rate)
    except sd.PortAudioError:
        return False
    return True


def open_duplex(
    devices: list[Device], channels: tuple[int, int], rate: float, block: int | None,
    callback: int, data: int,
) -> PortAudioStream:  # fmt: skip
    """A started stream of interleaved float32. `callback` and `data` are addresses."""
    sd, stream = portaudio(), None
    import cffi  # comes with sounddevice

    try:
        # sounddevice's usual streams wrap the callback in Python. It documents their base class for native ones.
        stream = sd._StreamBase(
            "duplex",
            samplerate=rate,
            blocksize=block or 0,
            device=[device["index"] for device in devices],
            channels=channels,
            dtype="float32",
            latency="low",
            callback=callback,
            userdata=cffi.FFI().cast("void *", data),
            wrap_callback=None,
            # Whatever the process has put in `sd.default`: loud samples must not wrap around, and each
            # callback must have input for all of its output.
            clip_off=False,
            never_drop_input=False,
            prime_output_buffers_using_stream_callback=False,
        )
        stream.start()
    except (sd.PortAudioError, OverflowError) as error:
        if stream:
            stream.close()
        named = " and ".join(
            dict.fromkeys(f"{d['name']!r} ({d['default_samplerate']:g} Hz)" for d in devices)
        )
        raise UsageError(f"cannot run {named} at {rate:g} Hz: {error}") from error
    return stream


def is_active(stream: PortAudioStream) -> bool:
    """False once the device has gone, which some host APIs report as an error."""
    try:
        return stream.active
    except portaudio().PortAudioError:
        return False


def close(stream: PortAudioStream, owner: object) -> None:
    """Holds `owner`, whose code and data the callback uses, until the audio thread has left them."""
    if is_active(stream):
        stream.close()
        return
    # PortAudio waits ten minutes for a JACK server that has gone.
    closing = threading.Thread(target=lambda _: stream.close(), args=[owner], daemon=True)
    closing.start()
    closing.join(_PATIENCE_SECONDS)
