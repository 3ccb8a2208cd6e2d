"""Finding PortAudio devices, and opening a stream whose callback is native code."""

import threading
from importlib import import_module
from typing import Any

from pulsejit.errors import UsageError
from pulsejit.system import extras

_PATIENCE_SECONDS = 0.5


def portaudio() -> Any:
    """The sounddevice module."""
    try:
        return extras.imported("sounddevice", "live", "live audio")
    except UsageError:
        raise
    except Exception as error:  # an OSError for a missing library, or the module's own PortAudioError
        raise UsageError(f"live audio needs PortAudio (libportaudio2 on Debian): {error}") from error


def find(device: Any) -> list[dict[str, Any]]:
    """The input and the output device. `device` is a number or part of a name, a pair of them, or None."""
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


def open_duplex(
    devices: list[dict[str, Any]], channels: tuple[int, int], rate: float, block: int | None,
    callback: int, data: int,
) -> Any:  # fmt: skip
    """A started stream of interleaved float32. `callback` and `data` are addresses."""
    sd, stream = portaudio(), None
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
            userdata=import_module("cffi").FFI().cast("void *", data),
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


def is_active(stream: Any) -> bool:
    """False once the device has gone, which some host APIs report as an error."""
    try:
        return stream.active
    except portaudio().PortAudioError:
        return False


def close(stream: Any, owner: object) -> None:
    """Holds `owner`, whose code and data the callback uses, until the audio thread has left them."""
    if is_active(stream):
        stream.close()
        return
    # PortAudio waits ten minutes for a JACK server that has gone.
    closing = threading.Thread(target=lambda _: stream.close(), args=[owner], daemon=True)
    closing.start()
    closing.join(_PATIENCE_SECONDS)
