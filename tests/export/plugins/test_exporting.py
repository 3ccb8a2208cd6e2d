"""What is refused, what a bundle holds on each system, and what an export leaves alone."""

import platform
import plistlib
import shutil
import struct
import subprocess
import sys
import uuid
from importlib.util import find_spec

import numpy as np
import pytest
from helpers.manual import code_of
from helpers.models import graph_of, noise
from helpers.plugin_hosts import Ladspa, Vst3, needs_linker
from helpers.support import assert_close

import pulsejit
from pulsejit import UsageError
from pulsejit.cli import main
from pulsejit.export.library import linking

needs_zig = pytest.mark.skipif(not find_spec("ziglang"), reason="needs the link extra")


def volume():
    graph = pulsejit.Graph()
    graph.output("y", graph.input("x", ("T",)) * graph.input("gain", (1,), initial=1))
    return graph


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(volume(), 8)


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.vst3", {"ranges": {"volume": (0, 1)}}, "not a knob.*'gain'"),
        ("a.vst3", {"ranges": {"gain": (2, 0)}}, "the lower first"),
        ("a.vst3", {"ranges": {"gain": (0, float("inf"))}}, "cannot go from"),
        ("a.vst3", {"ranges": {"gain": (2, 3)}}, "starts at 1, outside"),
        ("a.vst3", {"ranges": {"gain": "02"}}, "the lowest and the highest"),
        ("a.vst3", {"ranges": [0, 2]}, "a dict by name"),
        ("a.vst3", {"format": "ladspa"}, "does not suit"),
        ("a.vst3", {"target": "armv7-linux-gnueabihf"}, "64-bit"),
        ("a.so", {"format": "lv2"}, "does not suit"),
        ("a.so", {"ranges": {"gain": (0, 2)}}, "no option ranges="),
        (".vst3", {}, "no stem"),
    ],
)
def test_bad_options_are_refused(program, tmp_path, name, options, words):
    with pytest.raises(UsageError, match=words):
        program.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shape", "build", "words"),
    [
        ((33, "T"), lambda g, x: x * 2, "not a wave of at most 32.*stft="),
        (("T",), lambda g, x: g.reduce("sum", g.split_axis(x, 0, -1, 4), [1]), "nothing to play.*C library"),
        (("T",), lambda g, x: x + g.input("far", ("T",)), "one streamed float32 input"),
        (("T",), lambda g, x: x * g.reduce("sum", g.input("voice", (99,)), [0]), "'voice'.*initial="),
        (("T",), lambda g, x: x + g.slice(g.const(noise(99)), 0, 0, x.shape[0]), "stops at a length of 99"),
    ],
)
def test_a_model_that_is_no_effect_is_refused(tmp_path, shape, build, words):
    with pytest.raises(UsageError, match=words):
        pulsejit.compile(graph_of(shape, build), 8).export(tmp_path / "a.vst3")
    assert not list(tmp_path.iterdir())


@needs_linker
def test_the_command_line_chooses_a_pulse_and_takes_ranges(tmp_path):
    volume().save(tmp_path / "volume.nnef")
    flags = ["--format", "ladspa", "--ranges", "gain=-4,4", "--initial", "gain=2"]
    assert main(["export", str(tmp_path / "volume.nnef"), "-o", str(tmp_path / "my völume.so"), *flags]) == 0
    plugin, x = Ladspa(tmp_path / "my völume.so"), noise(1, 200)
    assert plugin.descriptor.label.decode() == "my_völume"
    assert (plugin.latency, plugin.descriptor.hints[2].lower) == (63, -4)
    assert_close(plugin.process(x)[:, 63:], 2 * x[:, :-63])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my völume.so", "volume.nnef"]


@needs_linker
def test_a_bundle_is_replaced_only_by_a_whole_one(program, tmp_path, monkeypatch):
    bundle = tmp_path / "a.vst3"
    program.export(bundle)
    (bundle / "notes.txt").write_text("mine")
    before = files_of(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(linking, "require_linker", lambda machine: [shutil.which("false")])
        with pytest.raises(pulsejit.Error):
            program.export(bundle, ranges={"gain": (0, 4)})
    assert files_of(tmp_path) == before and list(tmp_path.iterdir()) == [bundle]
    program.export(bundle, ranges={"gain": (0, 4)})
    assert files_of(tmp_path).keys() == before.keys()
    assert Vst3(bundle).parameters["gain"][2] == 0.25


@needs_linker
@pytest.mark.parametrize("name", ["a.vst3", "a.vst3/thesis.txt", "a.vst3/Contents/Info.plist"])
def test_what_is_not_our_bundle_is_left_alone(program, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content := plistlib.dumps({"CFBundleIdentifier": "com.example.a"}))
    with pytest.raises(UsageError, match="not a plug-in that pulsejit wrote"):
        program.export(tmp_path / "a.vst3")
    assert files_of(tmp_path) == {name: content}


@needs_zig
def test_one_bundle_holds_the_libraries_of_windows_and_macos(program, tmp_path):
    for target in ("x86_64-pc-windows-msvc", "aarch64-apple-macos11"):
        program.export(tmp_path / "amp.vst3", target=target)
    contents = tmp_path / "amp.vst3" / "Contents"
    windows, mac = (contents / "x86_64-win/amp.vst3").read_bytes(), (contents / "MacOS/amp").read_bytes()
    class_id = uuid.UUID("c3ce42dd494f5349b86ec99c6b708078")
    assert windows[:2] == b"MZ" and class_id.bytes_le in windows and class_id.bytes not in windows
    assert all(name in windows for name in (b"GetPluginFactory\0", b"InitDll\0", b"ExitDll\0"))
    assert (
        struct.unpack_from("<2I", mac) == (0xFEEDFACF, 0x0100000C) and class_id.bytes in mac
    )  # Mach-O, ARM64
    assert all(name in mac for name in (b"_GetPluginFactory\0", b"_bundleEntry\0", b"_bundleExit\0"))
    plist = plistlib.loads((contents / "Info.plist").read_bytes())
    assert (plist["CFBundleExecutable"], plist["CFBundlePackageType"]) == ("amp", "BNDL")


_LOAD = """
import ctypes, sys
ladspa, vst3 = map(ctypes.CDLL, sys.argv[1:])
ladspa.ladspa_descriptor.restype = vst3.GetPluginFactory.restype = ctypes.c_void_p
print(bool(ladspa.ladspa_descriptor(0)), bool(vst3.ModuleEntry(None)), bool(vst3.GetPluginFactory()))
"""


@needs_linker
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs Debian's qemu-user on x86",
)
def test_a_processor_that_lacks_an_extension_is_declined(program, tmp_path):
    program.export(tmp_path / "a.so", format="ladspa")
    program.export(tmp_path / "a.vst3")
    libraries = [tmp_path / "a.so", tmp_path / "a.vst3/Contents/x86_64-linux/a.so"]
    for cpu, loads in (("Nehalem", False), ("Haswell", True)):
        command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-S", "-c", _LOAD, *libraries]
        assert subprocess.run(command, capture_output=True, text=True).stdout.split() == [str(loads)] * 3


@needs_linker
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of("docs/plugins.md", "fuzz"), {})
    x = noise(1, 100)
    assert_close(Vst3("fuzz.vst3").process(x)[:, 31:], np.tanh(2 * x[:, :-31]))
