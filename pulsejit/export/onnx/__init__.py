"""A program as a state-passing ONNX model."""

import json
from pathlib import Path

from pulsejit.export.onnx.legalize import legalized
from pulsejit.export.onnx.states import state_passing
from pulsejit.export.onnx.writer import model_of
from pulsejit.runtime.executable import Executable
from pulsejit.system.files import replacing


def _metadata(program: Executable) -> dict[str, str]:
    """JSON values. Lists have an entry per port, and none for the states."""
    streamed = program.artifact.streamed
    values = {
        "pulse.size": program.pulse,
        "pulse.delay": [port.delay for port in program.outputs],
        "pulse.input_axes": [-1 if port.axis is None else port.axis for port in program.inputs],
        "pulse.output_axes": [-1 if port.axis is None else port.axis for port in program.outputs],
        "pulse.rate": streamed[0].rate if streamed else None,
        "pulse.max_frames": program.longest and streamed[0].total_frames(program.longest[0]),
    }
    return {key: json.dumps(value) for key, value in values.items() if value is not None}


def write(program: Executable, path: Path) -> None:
    model = model_of(legalized(state_passing(program)), _metadata(program))
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
