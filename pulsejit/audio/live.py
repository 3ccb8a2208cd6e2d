"""From microphone to speaker."""

import weakref
from typing import Self

from pulsejit.artifact.artifact import Port
from pulsejit.audio import devices
from pulsejit.audio.callback import DROPOUTS, FRAMES, Callback
from pulsejit.audio.devices import Choice, Device
from pulsejit.compiler.options import require_rate
from pulsejit.errors import Error, UsageError
from pulsejit.program import Program
from pulsejit.runtime.adapter import audio_rate, common_unit
from pulsejit.runtime.audio_ports import audio_ports, why_not_resampled
from pulsejit.runtime.port_layout import channels


def _require_channels(kind: str, port: Port, device: Device) -> None:
    if channels(port) > (most := device[f"max_{kind}_channels"]):
        raise UsageError(
            f"{kind} {port.name!r} has {channels(port)} channels, but device {device['name']!r} has {most}; "
            "choose another device, or wrap a spectral model in an STFT"
        )


class Live:
    """Runs `program` on PortAudio for the length of a `with` block. No Python runs on the audio thread.

    `device` is a number or part of a name, or an (input, output) pair. `block` fixes the frames per callback; by
    default the host chooses. `rate` is the sample rate at which the devices run. By default it is the model's if
    they accept that, and otherwise their own, with resampling both ways. A model hears the device's first channels,
    and a mono one plays on the first two.

    Example:

        with Live(program, device="USB") as live:
            time.sleep(10)
    """

    def __init__(
        self, program: Program, device: Choice = None, block: int | None = None, rate: float | None = None
    ) -> None:
        artifact = program.artifact
        common_unit(artifact, block)  # checks the block before any device is touched
        source, sink = audio_ports(artifact)
        if program.longest:
            most = source.total_frames(program.longest[0])
            raise UsageError(
                f"live audio has no end, but the model takes {most} frames: {program.longest[1]}"
            )
        require_rate("rate", rate)
        if source.rate:
            audio_rate(artifact, rate)  # and so for the rate

        self._devices = microphone, speaker = devices.find(device)
        _require_channels("input", source, microphone)
        _require_channels("output", sink, speaker)
        speakers = max(channels(sink), min(2, speaker["max_output_channels"]))
        self.channels, self.block = (channels(source), speakers), block and int(block)
        if rate is None and source.rate:
            must_keep = why_not_resampled(artifact)
            if must_keep or devices.accept(self._devices, self.channels, source.rate):
                rate = source.rate
        self.rate = float(rate or speaker["default_samplerate"])
        self._adapter = program.adapter(block, rate=self.rate if source.rate else None)
        self.latency = self._adapter.latencies[program.outputs.index(sink)]  # in frames, without the device's
        self.knobs = self._adapter.knobs
        self._callback = Callback(self._adapter, speakers)
        self._stream: devices.PortAudioStream | None = None
        self._device_seconds = 0.0

    def __enter__(self) -> Self:
        if self._stream:
            raise UsageError("this Live is already running")
        self._adapter.reset()
        callback = self._callback
        callback.counters[:] = 0
        self._stream = devices.open_duplex(
            self._devices, self.channels, self.rate, self.block, callback.address, callback.data
        )
        self._stop = weakref.finalize(self, devices.close, self._stream, callback)
        self._stop.atexit = False  # PortAudio closes what is open at exit
        # JACK can report no latency for a stream whose ports it has yet to connect.
        least = self._devices[0]["default_low_input_latency"], self._devices[1]["default_low_output_latency"]
        self._device_seconds = sum(map(max, self._stream.latency, least))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stream = None
        self._stop()
        if self.fault and kind is None:
            raise Error(f"live audio fell silent: {self.fault}")

    @property
    def fault(self) -> str | None:
        """Why the model has stopped and silence plays, if an index lay outside its table."""
        return self._adapter.stream.fault

    @property
    def unset_knobs(self) -> list[str]:
        """The knobs that have no starting value, and are still zero."""
        unset = [port.name for port in self._adapter.program.inputs if not (port.frames or port.has_initial)]
        return [name for name in unset if not self.knobs[name].any()]

    @property
    def replaced_samples(self) -> int:
        """How many of the device's samples were NaN or infinite, and were taken as zero."""
        return self._adapter.replaced_samples

    @property
    def active(self) -> bool:
        """False outside the `with` block, once the device has gone, and after a fault."""
        return bool(self._stream and devices.is_active(self._stream) and not self.fault)

    @property
    def load(self) -> float:
        """The share of real time that recent callbacks took."""
        return self._stream.cpu_load if self._stream else 0.0

    @property
    def dropouts(self) -> int:
        """The callbacks before which PortAudio lost or made up samples."""
        return int(self._callback.counters[DROPOUTS])

    @property
    def frames(self) -> int:
        """How many have been played."""
        return int(self._callback.counters[FRAMES])

    @property
    def latency_ms(self) -> float:
        """From microphone to speaker: `latency`, and once started, what the devices report."""
        return 1000 * (self.latency / self.rate + self._device_seconds)
