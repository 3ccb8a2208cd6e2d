"""A program as an audio plug-in, LADSPA or VST3.

A plug-in is the C library's adapter under the kernels of `pulsejit_kernels.plugins`. This package makes only the
constant tables that describe one model to them.
"""

from pathlib import Path

from pulsejit.artifact.artifact import Artifact
from pulsejit.export.library import linking
from pulsejit.export.plugins import bundles, ladspa
from pulsejit.export.plugins.description import describe
from pulsejit.export.plugins.parameters import Ranges

_WRITERS = {"ladspa": ladspa.write, "vst3": bundles.write}


def write(artifact: Artifact, path: Path, format: str, ranges: Ranges | None = None) -> None:
    """The plug-in is named after the stem of `path`."""
    description = describe(artifact, path.stem, {} if ranges is None else ranges)
    linking.require_linker(artifact.machine)
    _WRITERS[format](description, path)
