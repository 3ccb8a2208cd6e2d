"""Each public function names its arguments and has an example. Run this file to rewrite docs/reference.md."""

import inspect
import pkgutil
import re
import textwrap

import pytest
from helpers.manual import ROOT

import pulsejit
from pulsejit import audio

# The names that every example may use.
SETUP = """\
import numpy as np
import pulsejit
from pulsejit import audio
from pulsejit.embedding import borrow, step
from pulsejit.serving import Front

model = pulsejit.Graph()
model.output("out", model.map("tanh", model.input("audio", (1, "T"))))
program = pulsejit.compile(model, pulse=64, rate=48000, lanes=4)
stream, adapter, pool, front = program.stream(), program.adapter(), program.pool(), Front(program.pool())
lane = pool.open()

graph = pulsejit.Graph()
x, wave = graph.input("x", (1, 4, "T")), graph.input("wave", (1, "T"))
spectrum = audio.stft(wave, 512, 256)
"""
NEEDS_MORE = re.compile(r'\.(onnx|nam|wav|vst3)"|torch|Live|[Cc]luster')  # a file, a device or an extra
GRAPH_METHODS = """input output named const full range dim_value noise map where clip cast reduce einsum matmul
reshape transpose move_axis squeeze unsqueeze split_axis merge_axes broadcast slice index chunks flip concat pad window
take gather gather_nd scatter resize conv deconv pool softmax normalize cumsum rfft irfft overlap_add loop scan call
require run check concretize axes_mapping transform save"""


def members(owner, names):
    return [f"{owner}.{name}" for name in names.split()]


def with_members(owner, names):
    return [owner, *members(owner, names)]


SECTIONS = {
    "Compiling": members("pulsejit", "compile load from_torch load_torch profiling.profile"),
    "Programs": with_members("pulsejit.Program", "stream adapter pool export assumed snr formats graph"),
    "Streams": [
        *with_members("pulsejit.Stream", "push flush step reset snapshot restore fault"),
        *members("pulsejit.runtime.adapter.Adapter", "process reset replaced_samples"),
        *members("pulsejit.embedding", "borrow step"),
    ],
    "Audio": [*members("pulsejit.audio", " ".join(audio.__all__)), "pulsejit.audio.live.Live"],
    "Serving": [
        *members("pulsejit.runtime.pool", "Pool.open Pool.step Pool.lanes Lane.close"),
        *with_members("pulsejit.serving.front.Front", "open step"),
        *with_members("pulsejit.serving.cluster.Cluster", "open loads close"),
    ],
    "Graphs": [
        *with_members("pulsejit.Graph", GRAPH_METHODS),
        *members("pulsejit", "Wire Carried Scanned Yield Composite"),
    ],
    "Ports and errors": members("pulsejit", "Port Error ModelError StreamError UsageError"),
}
PATHS = [path for paths in SECTIONS.values() for path in paths]
CONSTRUCTED = ("Live", "Front", "Cluster")  # the classes that users call with arguments
CALLED = [
    path for path in PATHS if inspect.isfunction(pkgutil.resolve_name(path)) or path.endswith(CONSTRUCTED)
]


def test_the_reference_leaves_nothing_out():
    expected = {f"pulsejit.{name}" for name in pulsejit.__all__ if name != "audio"}
    for owner in (pulsejit.Program, pulsejit.Stream):
        methods = inspect.getmembers(owner, inspect.isfunction)
        expected |= {f"pulsejit.{owner.__name__}.{name}" for name, _ in methods if not name.startswith("_")}
    assert expected <= set(PATHS)


@pytest.mark.parametrize("path", CALLED)
def test_the_arguments_are_named_and_the_example_runs(path, tmp_path, monkeypatch):
    function = pkgutil.resolve_name(path)
    prose, _, example = inspect.getdoc(function).partition("Example:\n")
    assert [name for name in inspect.signature(function).parameters if f"`{name}`" not in prose] in (
        [],
        ["self"],
    )
    assert example
    code = compile(SETUP + textwrap.dedent(example), path, "exec")
    if not NEEDS_MORE.search(example):
        monkeypatch.chdir(tmp_path)
        exec(code, {})


def reference():
    import griffe
    import griffe2md

    package = griffe.load("pulsejit", search_paths=[ROOT])
    plain = {
        "members": False,
        "inherited_members": False,
        "summary": False,
        "show_bases": False,
        "heading_level": 3,
        "line_length": 1000,
    }
    parts = [
        "# Reference\n\nThis page is generated from the docstrings. The examples use these names:",
        f"```py\n{SETUP}```",
    ]
    for title, paths in SECTIONS.items():
        parts.append(f"## {title}")
        for path in paths:
            options = plain | {"merge_init_into_class": path.endswith(CONSTRUCTED)}
            entry = griffe2md.render_object_docs(
                package[path.removeprefix("pulsejit.")], options, format_md=True
            )
            # A method is listed under its class alone, and a signature is not code that runs.
            name = re.sub(r"^.*\.(?=[A-Z]\w*\.)", "", path)
            parts.append(f"### `{name}`\n" + entry.split("\n", 1)[1].replace("```python", "```text").rstrip())
    return "\n\n".join(parts) + "\n"


def test_the_reference_is_current():
    pytest.importorskip("griffe2md", reason="needs the dev extra")
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == reference(), (
        "run PYTHONPATH=tests python tests/project/test_reference.py"
    )


if __name__ == "__main__":
    (ROOT / "docs" / "reference.md").write_text(reference(), encoding="utf-8")
