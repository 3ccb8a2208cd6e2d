"""Published models as their authors ship them: `python -m bench.published [NAME ...]`.

It prints the table of the README. The files are looked for in ../shared/models, and then in build/published.
A peer runs only the network, without any STFT around it, and with no history if the model has a time axis.
"""

import argparse
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from helpers.support import SHARED

import pulsejit
from bench import peers, timing, workloads
from pulsejit.runtime.noise import random_input

_FOLDERS = (
    *(SHARED / "models" / name for name in ("published", "trained", "nam")),
    workloads.OWN.parent / "published",
)


class Model(NamedTuple):
    name: str
    source: str  # a repository on GitHub
    file: str
    command: str  # after `pulsejit`, where {} is the file
    options: dict
    twin: str | None = None  # the same model as ONNX, for the peers


_CLEAN, _DETECT = "run {} in.wav -o out.wav", "run {} in.wav -o out.csv"
_FEATURES = "run {} features.npy -o out.npy"
_WINDOWS = {"axes": {"input_1": 1}, "advance": {"input_1": 8}}
MODELS = (
    Model("DeepFilterNet3", "Rikorose/DeepFilterNet", "DeepFilterNet3_onnx.tar.gz", _CLEAN, {}),
    Model("GTCRN", "Xiaobin-Rong/gtcrn", "gtcrn_simple.onnx", _CLEAN, {"front_end": True}),
    Model("UL-UNAS", "Xiaobin-Rong/ul-unas", "ulunas_stream.onnx", _CLEAN, {"front_end": True}),
    Model("NSNet2", "microsoft/DNS-Challenge", "nsnet2.onnx", _FEATURES, {"rate": 100}),
    Model("Silero VAD", "snakers4/silero-vad", "silero_vad.onnx", _DETECT, {}),
    Model("FireRedVAD", "FireRedTeam/FireRedVAD", "firered_vad.onnx", _FEATURES, {"rate": 100}),
    Model("FSMN VAD", "lovemefan/fsmn-vad", "fsmn_vad.onnx", _FEATURES, {"rate": 100}),
    Model(
        "NAM WaveNet",
        "sdatkinson/NeuralAmpModelerCore",
        "wavenet_a1.nam",
        "export {} -o amp.vst3",
        {"pulse": 64},
        "nam_wavenet.onnx",
    ),
    Model(
        "openWakeWord embedding",
        "dscripka/openWakeWord",
        "embedding_model.onnx",
        f"{_FEATURES} --axes input_1=1 --advance input_1=8",
        {**_WINDOWS, "rate": 100},
    ),
    Model("Zipformer, 23M", "k2-fsa/icefall", "zipformer_encoder.onnx", _FEATURES, {"rate": 100}),
)


def found(file):
    return next((folder / file for folder in _FOLDERS if (folder / file).exists()), None)


def entry_of(path, program):
    """The file's own ports, as the peers take them: one pulse of a time axis, or else one call."""
    given = {name: program.assumed[name] for name in ("shapes", "dims") if name in program.assumed}
    constants = program.assumed.get("constants", {})
    graph = pulsejit.load(path, infer=False, **given, constants=constants or None)
    symbols = sorted(graph.symbols())
    if len(symbols) > 1:  # a batch that pulsejit needed no word on
        graph = pulsejit.load(path, infer=True)
    ports = [
        {"name": name, "shape": [str(d) if not isinstance(d, int) else d for d in wire.shape], "scale": 0.3}
        | ({"below": 1} if wire.dtype.kind == "i" else {})
        for name, wire in graph.inputs.items()
    ]
    expect, symbol = ("stream", graph.time_symbol()) if symbols else ("state", None)
    return {"path": path, "expect": expect, "symbol": symbol, "inputs": ports, "constants": constants}


def peer_calls(model, path, program, folder):
    """By (network, peer). An archive has several networks, whose times add up."""
    if not path.name.endswith(".tar.gz"):
        network = found(model.twin) if model.twin else path
        pulse = program.pulse if model.twin else 1
        calls = peers.calls(entry_of(network, pulsejit.compile(network) if model.twin else program), pulse)
        return {(network.name, peer): call for peer, call in calls.items()}
    calls = {}
    with tarfile.open(path) as archive:
        for member in (member for member in archive if member.name.endswith(".onnx")):
            network = Path(folder, Path(member.name).name)
            onnx.save(onnx.load(archive.extractfile(member)), network)
            for peer, call in peers.calls(entry_of(network, pulsejit.compile(network)), 1).items():
                calls[network.name, peer] = call
    return calls


def row(model, path):
    program, rng = pulsejit.compile(path, **model.options), np.random.default_rng(0)
    step, port, output = program.stream().step, program.inputs[0], program.outputs[0]
    pulses = [random_input(each, each.shape, rng, 0.1) for each in program.inputs]
    with tempfile.TemporaryDirectory() as folder:
        times = timing.medians({"own": lambda: step(*pulses), **peer_calls(model, path, program, folder)})
    own, networks = times.pop("own"), {network for network, _ in times}
    totals = {
        peer: sum(times[network, peer] for network in networks)
        for peer in peers.NAMES
        if all((network, peer) in times for network in networks)
    }
    fastest = min(totals, key=totals.get)
    cells = [
        f"[{model.name}](https://github.com/{model.source})",
        f"`pulsejit {model.command.format(model.file)}`",
        f"{1000 * port.frames / port.rate:.3g}",
        f"{output.delay_ms or 0:,.0f}",
        f"{own:,.{int(own < 100)}f}",
        f"{totals[fastest] / own:.1f}x {fastest}",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[[], *(model.name for model in MODELS)])
    names = parser.parse_args().names
    print(f"On {timing.cpu()}\n")
    print("| model | command | pulse, ms | delay, ms | µs a pulse | over the fastest peer |")
    print("| --- | --- | ---: | ---: | ---: | --- |")
    for model in MODELS:
        if not names or model.name in names:
            path = found(model.file)
            print(
                row(model, path) if path else f"| {model.name} | {model.file} was not found | | | | |",
                flush=True,
            )


if __name__ == "__main__":
    main()
