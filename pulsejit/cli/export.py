"""`pulsejit export`: a C library, a state-passing ONNX model, or NNEF."""

from argparse import Namespace
from pathlib import Path

from pulsejit.audio.paths import require_writable
from pulsejit.cli.model import Model
from pulsejit.errors import UsageError

_COMPILED, _NNEF = (".so", ".o", ".onnx"), ("", ".nnef", ".tar", ".tgz", ".gz")


def main(arguments: Namespace) -> None:
    suffix = Path(arguments.output).suffix.lower()
    if suffix not in _COMPILED + _NNEF:
        raise UsageError(
            f"cannot tell what to export to {arguments.output}; end it in .so, .o, .onnx or .nnef.tgz"
        )
    require_writable(arguments.output, arguments.model, folder=suffix in _NNEF)
    model = Model(arguments)
    if suffix in _NNEF and model.pulse is None and not arguments.pulsed:
        model.load().save(arguments.output)
    else:
        model.compile(cpu=arguments.cpu, target=arguments.target).export(arguments.output)
