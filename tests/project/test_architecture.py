"""Imports flow one way, and importing pulsejit leaves the host as it was."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each stage may import only from itself and from those before it.
STAGES = [
    {"errors", "limits"},
    {"system"},
    {"artifact", "audio_files"},
    {"runtime"},
    {"graph"},
    {"passes"},
    {"formats", "pulsify"},
    {"inference", "presets", "front_ends"},
    {"lower"},
    {"codegen"},
    {"compiler"},
    {"export"},
    {"program"},
    {"api"},
    {"embedding", "serving", "profiling"},
    {"audio"},
    {"cli"},
    {"__init__", "__main__"},
]
STAGE = {name: index for index, names in enumerate(STAGES) for name in names}


def imports(path):
    """What a file imports, inside functions too, leaving out names that only annotate."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [
        n for n in tree.body if not (isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_under(folder):
    return [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path)]


def test_imports_flow_one_way():
    backward = []
    for path, name in imports_under("pulsejit"):
        home = path.relative_to(ROOT / "pulsejit").parts[0].removesuffix(".py")
        package, target, *_ = [*name.split("."), "__init__"]
        if package == "pulsejit" and STAGE.get(target, STAGE["__init__"]) > STAGE[home]:
            backward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not backward


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "pulsejit").rglob("*.py")
    }
    needs = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)} - {module}
        for module, path in paths.items()
    }
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which lists the circle


def test_no_module_is_imported_by_a_string():
    """Such an import would hide from the tests above. Only optional packages of others are loaded that way."""
    importers = {path.name for path, name in imports_under("pulsejit") if name.endswith("import_module")}
    assert importers == {"extras.py"}


def test_kernels_know_nothing_of_graphs():
    assert not [name for _, name in imports_under("kernels") if name.split(".")[0] == "pulsejit"]


def test_the_runtime_needs_no_compiler():
    heavy = ("sympy", "onnx", "numba", *(f"pulsejit.{name}" for name in ("graph", "lower", "codegen")))
    assert not [name for _, name in imports_under("pulsejit/runtime") if name.startswith(heavy)]


def test_the_hosts_settings_are_untouched():
    script = """
import os, numba, numpy
from numba.core import config

@numba.njit
def scale(x):
    for i in range(len(x)):
        x[i] *= 2

def settings():
    tiny = numpy.float32(1e-20) * numpy.float32(1e-20)
    return dict(os.environ), numpy.geterr(), {k: repr(v) for k, v in vars(config).items() if k.isupper()}, tiny

before = settings()
import pulsejit
graph = pulsejit.Graph()
graph.output("y", graph.input("x", ["T"]) * 0.123)
pulsejit.compile(graph).stream().step([1])
assert settings() == before
scale(numpy.ones(4, "f"))
assert "x float>" in scale.inspect_llvm(scale.signatures[0])  # the host's own code is still vectorised
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_users_numba_settings_do_not_reach_the_kernels(tmp_path, monkeypatch):
    (tmp_path / ".numba_config.yaml").write_text("dump_ir: 1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setenv("PULSEJIT_CACHE_DIR", "cache")
    script = "from pulsejit.cli import main; raise SystemExit(main(['demo']))"
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
