"""Which reader a path gets. Each is imported only when it is chosen."""

import codecs
import numbers
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats import archives, foreign
from pulsejit.formats.contents import HEAD_BYTES, blaming, read_bytes, read_unchecked
from pulsejit.graph import Graph

# An "archive" holds NNEF or DeepFilterNet, which is known only once it is opened.
Format = Literal["onnx", "nnef", "nam", "tflite", "rtneural", "archive"]

# The options that only one format takes, with that format.
OPTIONS = {
    "attenuation_limit": "DeepFilterNet",
    "post_filter": "DeepFilterNet",
    "slim": "nam",
    "signature": "tflite",
}
_MODELS = {
    "DeepFilterNet": "DeepFilterNet archives",
    "nam": "slimmable .nam captures",
    "tflite": "TFLite files",
}
_LARGEST = {"attenuation_limit": float("inf"), "post_filter": 1.0, "slim": 1.0}
_BY_SUFFIX: dict[str, Format] = {
    ".nam": "nam",
    ".nnef": "nnef",
    ".tflite": "tflite",
    ".json": "rtneural",
    ".aidax": "rtneural",
}


def format_of(path: Path) -> Format:
    """By the file's first bytes where they tell, and else by its name. A format that is not read is refused."""
    with blaming(path):
        if os.path.isdir(path):
            if not os.path.exists(path / "graph.nnef"):
                _refuse(foreign.describe_members([entry.name for entry in path.glob("*")]))
            return "nnef"
        head = read_unchecked(path, HEAD_BYTES)
        _refuse(foreign.describe(path, head))
        if not read_bytes(path, HEAD_BYTES):
            raise ModelError("it is empty")
    if head[4:8] == b"TFL3":
        return "tflite"
    if archives.is_archive(path, head):
        return "archive"
    is_json = head.removeprefix(codecs.BOM_UTF8).startswith(b"{")
    return _BY_SUFFIX.get(path.suffix.lower(), "rtneural" if is_json else "onnx")


def _refuse(what: str | None) -> None:
    if what:
        raise ModelError(f"it is {what}")


def require_options(kind: str | None, options: Mapping[str, object]) -> None:
    """Refuse those of `OPTIONS` that the format `kind` does not take, and values out of range."""
    for name, value in options.items():
        if kind != OPTIONS[name]:
            raise UsageError(f"{name}= applies only to {_MODELS[OPTIONS[name]]}")
        if (largest := _LARGEST.get(name)) is None:
            continue
        is_number = isinstance(value, numbers.Real) and (name == "post_filter" or not isinstance(value, bool))
        if not (is_number and 0 <= value <= largest):  # type: ignore[operator]
            raise UsageError(f"{name}={value!r} is not a number from 0 to {largest:g}")


def read(
    path: Path, kind: Format, signature: str | None = None, knobs: bool = False, **options: float
) -> Graph:
    """A model of any format but ONNX, whose reader needs the other options too.

    `knobs` makes inputs of those of a format's options that can change while the model runs.
    """
    if signature is not None:
        require_options(kind, {"signature": signature})
    if kind == "archive":
        with blaming(path):
            return _read_archive(archives.members(read_bytes(path)), options, knobs)
    require_options(kind, options)
    if kind == "nam":
        from pulsejit.formats import nam

        return nam.read(path, **options)
    if kind == "rtneural":
        from pulsejit.formats import rtneural

        return rtneural.read(path)
    if kind == "tflite":
        from pulsejit.formats import tflite

        return tflite.read(path, signature)
    from pulsejit.formats import nnef

    return nnef.read(path)


def _read_archive(members: archives.Members, options: Mapping[str, float], knobs: bool) -> Graph:
    names = {posixpath.basename(name) for name in members}
    if "graph.nnef" not in names:
        if "df_dec.onnx" in names:
            from pulsejit.formats import deepfilternet

            require_options("DeepFilterNet", options)
            return deepfilternet.read(members, knobs=knobs, **options)
        _refuse(foreign.describe_members(members))
    from pulsejit.formats.nnef import container, reader

    require_options("nnef", options)
    return reader.read_files(container.in_archive(members))
