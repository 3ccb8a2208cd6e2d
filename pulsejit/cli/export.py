"""`pulsejit export`: a plug-in, WebAssembly, a C library, a state-passing ONNX model, or NNEF."""

import sys
from argparse import Namespace
from pathlib import Path

from pulsejit.cli.measuring import longer_pulse_hint
from pulsejit.cli.model import Model
from pulsejit.export import LIBRARIES, NNEF, library_options, plugin_format, suffix_of
from pulsejit.system.files import require_writable


def main(arguments: Namespace) -> None:
    output = Path(arguments.output)
    machine = {name: value for name in ("cpu", "target") if (value := getattr(arguments, name))}
    require_writable(output, arguments.model, folder=True)
    plugin_flags = {name: value for name in ("format", "ranges") if (value := getattr(arguments, name))}
    suffix = suffix_of(output, machine | plugin_flags)
    plugin = plugin_format(suffix, arguments.format)
    if suffix in LIBRARIES and not plugin:
        require_writable(output.with_suffix(".h"), arguments.model)
    model = Model(arguments)
    if plugin:
        model.options.setdefault("knobs", True)
        model.fit_to_audio()
        program = model.compile(**library_options(suffix, **machine))
        program.export(output, format=plugin, ranges=dict(arguments.ranges or ()))
    elif suffix == ".wasm":
        model.fit_to_web()
        model.compile(**library_options(suffix, **machine)).export(output)
    elif suffix in NNEF and model.pulse is None and not arguments.pulsed:
        graph = model.load()
        if (
            graph.schedule and "state" in model.assumed
        ):  # states stay ports, and are found again in the new file
            graph, _ = model.one_call()
        graph.save(output)
    else:
        program = model.compile(**library_options(suffix, **machine) if suffix in LIBRARIES else {})
        program.export(output)
        if hint := longer_pulse_hint(program):
            print(f"pulsejit: {hint}", file=sys.stderr)
