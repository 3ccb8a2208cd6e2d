"""A library runs on other machines than its maker's, or says that it cannot."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers.c_hosts import build, needs_aarch64, needs_cc, run
from helpers.embedded_models import amp, signals_for
from helpers.support import assert_law, streamed

import pulsejit
from pulsejit.artifact.machine import select
from pulsejit.export.library import linking, objects
from pulsejit.export.library.support import needed_extensions

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "host.c"
ASKS = '#include <stdio.h>\n#include "amp.h"\nint main(void) { return printf("%d", amp_supported()) < 0; }\n'
needs_old_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and qemu-user"
)


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16)


def cpu_of(folder):
    return re.search(r'AMP_CPU "(.*)"', (folder / "amp.h").read_text())[1]


def test_only_a_processor_that_was_named_is_kept_to(program, tmp_path):
    here = program.artifact.machine
    for source, options, expected in [
        (program, {}, "x86-64-v3" if here.x86 else "generic"),
        (program, {"cpu": "native"}, here.cpu),
        (pulsejit.compile(amp(), 16, cpu="native"), {}, here.cpu),
    ]:
        source.export(tmp_path / "amp.o", **options)
        assert cpu_of(tmp_path) == expected


@needs_cc
@needs_old_x86
def test_the_example_runs_from_any_folder_on_the_first_avx2_processor_and_declines_older_ones(
    program, tmp_path
):
    (folder := tmp_path / "made" / "examples").mkdir(parents=True)
    shutil.copy(EXAMPLE, folder)
    program.export(folder.parent / "amp.so")
    run(*shlex.split(re.search(r"cc -I.*", EXAMPLE.read_text())[0]), cwd=folder.parent)
    host = folder.parent.rename(tmp_path / "moved") / "host"

    (x,) = signals_for(program, 100)
    y = np.frombuffer(run("qemu-x86_64", "-cpu", "Haswell", host, stdin=x.tobytes(), cwd="/"), np.float32)
    assert_law([y.reshape(x.shape)], streamed(program, [x]))
    old = subprocess.run(["qemu-x86_64", "-cpu", "IvyBridge", host], input=x.tobytes(), capture_output=True)
    assert old.returncode == 1 and b"cannot run" in old.stderr


@needs_cc
@needs_old_x86
@pytest.mark.parametrize(
    ("cpu", "runs_on", "not_on"),
    [
        ("x86-64", ["Opteron_G1"], []),
        ("x86-64-v2", ["Nehalem"], ["Opteron_G1", "Penryn"]),
        (None, ["Haswell", "EPYC"], ["Opteron_G1", "Nehalem", "Haswell,-fma", "Haswell,-xsave"]),
        ("znver1", ["EPYC"], ["Broadwell"]),
        ("x86-64-v4", [], ["Haswell"]),
    ],
)
def test_supported_on_x86(program, cpu, runs_on, not_on, tmp_path):
    program.export(tmp_path / "amp.so", cpu=cpu)
    host = build(tmp_path, ASKS, "amp.so")
    answers = {model: run("qemu-x86_64", "-cpu", model, *host) for model in runs_on + not_on}
    assert answers == {model: b"1" if model in runs_on else b"0" for model in answers}


@needs_cc
def test_a_native_library_is_supported_here(program, tmp_path):
    program.export(tmp_path / "amp.so", cpu="native")
    assert run(*build(tmp_path, ASKS, "amp.so")) == b"1"


@needs_aarch64
@pytest.mark.parametrize(("cpu", "answers"), [(None, [b"1", b"1"]), ("cortex-a76", [b"0", b"1"])])
def test_supported_on_arm(program, cpu, answers, tmp_path):
    program.export(tmp_path / "amp.so", cpu=cpu, target="aarch64-linux-gnu")
    qemu, *host = build(tmp_path, ASKS, "amp.so", arm=True)
    assert [run(qemu, "-cpu", model, *host) for model in ("cortex-a53", "cortex-a76")] == answers


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_the_extensions_found_for_this_processor_are_those_that_it_reports():
    machine = select()
    reported = {name[1:] for name in machine.features.split(",") if name.startswith("+")}
    found = needed_extensions(machine)
    assert found <= reported and found >= reported & {"sse4.2", "avx2", "fma", "bmi2", "avx512vl"}


@needs_cc
def test_a_library_has_a_soname_and_unwind_tables_for_all_its_code(program, tmp_path):
    library = tmp_path / "my amp,1.so"
    program.export(library)
    assert "soname: [my amp,1.so]" in run("readelf", "--dynamic", library).decode()
    assert "GNU_EH_FRAME" in run("readelf", "--segments", library).decode()
    covered = re.findall(r"FDE .* pc=(\w+)\.\.", run("readelf", "--debug-dump=frames", library).decode())
    functions = re.findall(r"(\w+) [Tt] (?:my_amp_1_|model\.)", run("nm", library).decode())
    assert len(functions) > 12 and set(functions) <= set(covered)


def test_apple_silicon_knows_its_own_triple(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin23.1.0")
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "apple-m1")
    monkeypatch.setattr(shutil, "which", {"cc": "/usr/bin/cc"}.get)
    monkeypatch.setattr(linking, "zig_folder", lambda: None)
    monkeypatch.delenv("CC", raising=False)
    assert select("native", "arm64-apple-darwin23.1.0").local
    for target in (None, "arm64-apple-darwin", "aarch64-apple-macos13"):
        assert linking.require_linker(select("native", target)) == [os.path.abspath("/usr/bin/cc")]


def test_running_out_of_memory_is_an_error_that_leaves_no_file(program, tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "_LLVM_BYTES", 1 << 60)
    with pytest.raises(pulsejit.Error, match="not enough memory"):
        program.export(tmp_path / "amp.o", cpu="native")
    assert not list(tmp_path.iterdir())
