"""The command line's grammar. It imports nothing heavy, so that help and usage errors come at once."""

import argparse
import json
import math
import re
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")
EXAMPLES = {
    "pulse": "N",
    "symbol": "NAME",
    "dims": "SYMBOL=N",
    "shapes": "INPUT=1,80,T",
    "constants": "INPUT=VALUE",
    "state": "INPUT=OUTPUT",
    "axes": "PORT=AXIS",
    "context": "INPUT=FRAMES",
    "advance": "INPUT=FRAMES",
    "initial": "INPUT=VALUE",
    "counters": "INPUT=N",
    "masks": "INPUT=N",
    "inputs": "TENSOR",
    "outputs": "TENSOR",
    "rate": "HZ",
    "settle": "FRAMES",
    "lanes": "N",
    "snr": "DB",
    "sample": "FILE",
    "stft": "SIZE,HOP[,WINDOW[,mask|spectrum]]",
    "second_stage": "FILE",
    "attenuation_limit": "DB",
    "slim": "SIZE",
    "signature": "NAME",
}


def _converter(expected: str, convert: Callable[[str], Value]) -> Callable[[str], Value]:
    def converted(text: str) -> Value:
        try:
            return convert(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}") from None

    return converted


def _positive(kind: type[float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError
        return kind(text)

    return _converter("a positive whole number" if kind is int else "a positive number", convert)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)


def _pair(text: str, convert: Callable[[str], Value]) -> tuple[str, Value]:
    name, _, value = text.rpartition("=")
    if not name or not value:
        raise ValueError
    return name, convert(value)


def _pairs(convert: Callable[[str], Value]) -> Callable[[str], list[tuple[str, Value]]]:
    """A comma ends a pair only after its value, so a name may hold commas."""
    return lambda text: [_pair(part, convert) for part in re.findall(r"([^=]*=[^,]*|.+),?", text) or [""]]


def _states(text: str) -> list[tuple[str, str]]:
    return [] if text == "none" else _pairs(str)(text)


def _shape(text: str) -> tuple[int | str, ...]:
    return tuple(int(extent) if extent.strip().isdigit() else extent.strip() for extent in text.split(","))


def _constant(text: str) -> object:
    """A number, numbers with commas, a nested list, or the name of a .npy file, which stays text."""
    if text.lower().endswith(".npy"):
        return text
    try:
        values = json.loads(f"[{text}]")
    except ValueError:  # JSON has no .5, +1 or inf
        values = [float(part) for part in text.split(",")]
    return values[0] if len(values) == 1 else values


def _bounds(text: str) -> tuple[float, float]:
    lowest, highest = map(float, text.split(","))
    return lowest, highest


def _device(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _stft(text: str) -> tuple[int | str, ...]:
    size, hop, *names = text.split(",")
    if len(names) > 2:
        raise ValueError
    return int(size), int(hop), *names


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # takes longer to import than all the rest

        print(f"pulsejit {version('pulsejit')}")
        parser.exit()


def _model_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="an ONNX, TFLite, NNEF, .nam or RTNeural model, or a DeepFilterNet archive",
    )
    group = parser.add_argument_group(
        "model options", "Most are inferred. Those that take a name may be repeated."
    )

    def flag(name: str, convert: Callable[[str], object], help: str, action: str = "store") -> None:
        example = EXAMPLES[name]
        kind = _converter(example, convert)
        group.add_argument(
            f"--{name.replace('_', '-')}", type=kind, action=action, metavar=example, help=help
        )

    flag("pulse", int, "the block that one step takes: samples of audio, or frames of features")
    flag("symbol", str, "the time symbol (default: inferred)")
    flag("dims", _pairs(int), "bind another symbol", "extend")
    flag("shapes", lambda text: _pair(text, _shape), "replace an input's declared shape", "append")
    flag("constants", lambda text: _pair(text, _constant), "pin an input to numbers or a .npy file", "append")
    flag("initial", lambda text: _pair(text, _constant), "the starting value of a knob or a state", "append")
    flag("state", _states, "feed an output back to an input; `none` for a model with no state", "extend")
    flag("axes", _pairs(int), "the time axis of a port of a model streamed by hand", "extend")
    flag("context", _pairs(int), "how many old frames that model takes before the new ones", "extend")
    flag("advance", _pairs(int), "how many frames after one window the next begins", "extend")
    flag("counters", _pairs(int), "an input that grows by this much after each call", "extend")
    flag("masks", _pairs(int), "an input that marks this many more entries of a cache at each call", "extend")
    flag("inputs", lambda text: text.split(","), "start the graph at this tensor", "extend")
    flag("outputs", lambda text: text.split(","), "end the graph at this tensor", "extend")
    flag("rate", _positive(float), "frames per second of the first streamed input")
    flag("settle", int, "start as after this many frames of silence")
    flag("lanes", int, "compile for this many streams at once")
    flag("snr", _positive(float), "allow cheaper arithmetic whose error is this far below each output")
    flag("sample", str, "the typical input on which --snr is measured: audio, .npy or .npz")
    flag("stft", _stft, "wrap a model of spectra, from wave to wave, as in 512,256,sqrt-hann")
    flag("second_stage", str, "a model beside this one that the frames go through after the inverse FFT")
    flag("attenuation_limit", float, "DeepFilterNet: lower the noise by at most this much")
    flag("slim", float, "the size of a slimmable .nam capture, from 0 to 1")
    flag("signature", str, "which of the models in a TFLite file to read")
    for name, help in (
        ("post-filter", "DeepFilterNet: lower the noise further between harmonics"),
        ("front-end", "add the STFT that a preset or the metadata names (default: only to run audio)"),
        ("knobs", "make DeepFilterNet's attenuation limit a knob (default: only for a plug-in)"),
        ("infer", "find the options that the file shows, and use presets (default: yes)"),
    ):
        group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=help)
    return parser


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pulsejit", description="Stream a whole-signal neural audio model a pulse at a time."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    model_flags, count, number = _model_flags(), _positive(int), _positive(float)

    def command(name: str, help: str, model: bool = True) -> Callable[..., argparse.Action]:
        description, parents = f"{help[0].upper()}{help[1:]}.", [model_flags] * model
        return commands.add_parser(name, help=help, description=description, parents=parents).add_argument

    command("demo", "stream a small built-in model, check it and print its delay", model=False)

    flag = command("inspect", "describe a model: whether it streams, how late and why")
    flag("--transform", action="append", metavar="NAME", help="only print the graph after this transform")
    flag("--stage", metavar="NAME", help="only print graph, streamable, pulsed, optimized, plan or llvm")
    flag("--json", action="store_true", help="print JSON")

    flag = command(
        "verify", "compare streamed with whole-signal output, and name the first node that differs"
    )
    flag("--length", type=count, metavar="N", help="of the signal; calls, for a model without a time axis")
    flag("--scale", type=number, default=0.3, help="standard deviation of the input (default: %(default)s)")
    flag("--seed", type=_converter("a whole number", _whole), default=1, help="of the random input")

    flag = command("bench", "time each pulse")
    flag("--seconds", type=number, default=2, help="how long to measure (default: %(default)s)")
    flag("--profile", action="store_true", help="show each fused kernel's time and work")
    flag("--plot", metavar="FILE", help="draw the distribution against the real-time budget")
    flag("--json", action="store_true", help="print JSON")

    flag = command("run", "stream files through a model")
    flag("input", metavar="IN", nargs="+", help="audio, .npy, .npz, a folder of them, or - for raw PCM")
    flag(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="audio, .csv, .npy, .npz or -; for many, a folder",
    )
    flag("--suffix", metavar=".EXT", help="of the files in that folder (default: what suits the model)")
    flag("--jobs", type=count, metavar="N", help="how many files run at once (default: one on each core)")
    flag("--sample-rate", type=number, metavar="HZ", help="of raw PCM, or of audio made from arrays")
    flag("--channels", type=count, default=1, metavar="N", help="of raw PCM input (default: %(default)s)")
    flag("--pcm", choices=("f32", "s16", "s32"), default="f32", help="raw samples (default: %(default)s)")

    flag = command("live", "run a model from microphone to speaker")
    flag("--device", type=_device, action="append", help="its name or number; twice for input, then output")
    flag("--block", type=count, metavar="FRAMES", help="per audio callback (default: the device's choice)")
    flag("--sample-rate", type=number, metavar="HZ", help="of the device (default: the model's, if it can)")
    flag("--seconds", type=number, help="stop after this long (default: at Ctrl-C)")

    flag = command("export", "write a plug-in, WebAssembly, a C library, a state-passing ONNX model or NNEF")
    flag(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help=".vst3, .wasm, .so, .dll, .dylib, .o, .onnx, .nnef, .nnef.tar or .nnef.tgz",
    )
    flag("--format", choices=("ladspa", "vst3"), help="ladspa makes a shared library a LADSPA plug-in")
    flag(
        "--ranges",
        type=_converter("KNOB=LOW,HIGH", lambda text: _pair(text, _bounds)),
        action="append",
        metavar="KNOB=LOW,HIGH",
        help="the range of a plug-in's knob; may be repeated",
    )
    flag("--cpu", help="an LLVM processor; native is fastest here (default: any with AVX2, or any ARMv8)")
    flag("--target", metavar="TRIPLE", help="such as aarch64-linux-gnu (default: this machine)")
    flag("--pulsed", action="store_true", help="write NNEF of the pulsed graph; --pulse implies it")

    flag = command("cache", "show or clear the compile cache", model=False)
    flag("--clear", action="store_true", help="remove every entry")
    return parser
