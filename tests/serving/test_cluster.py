"""Ray actors. Ray runs only inside a network namespace that has nothing but loopback."""

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers.embedded_models import amp

import pulsejit
from pulsejit import UsageError
from pulsejit.serving import Cluster
from pulsejit.serving.host import Host

# With a PID namespace too, nothing that Ray starts can outlive the test.
ISOLATED = (
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
)


@pytest.fixture(scope="module")
def program():
    return pulsejit.compile(amp(), 16, lanes=2)


def test_on_a_real_ray(program, tmp_path):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    (tmp_path / "program").write_bytes(pickle.dumps(program))
    # Without this file Ray asks the cloud metadata services where it is, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {
        **{key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")},
        "HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: use loopback, and look for no other address
    }
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for the names of Ray's sockets
        script = Path(__file__).parents[1] / "helpers" / "ray_session.py"
        command = [*ISOLATED, sys.executable, script, tmp_path / "program", folder]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_refused_snapshot_takes_no_lane(program):
    host, foreign = Host(program), pulsejit.compile(amp(seed=1), 16).stream().snapshot()
    for _ in range(program.lanes + 1):
        with pytest.raises(UsageError, match="another model"):
            host.open(foreign)
    assert host.count() == 0


def test_bad_arguments_and_a_missing_extra(program, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[ray\]"'):
        Cluster(program)
    with pytest.raises(UsageError, match="actors=0"):
        Cluster(program, 0)
    with pytest.raises(UsageError, match="timeout=0"):
        Cluster(program, timeout=0)
    with pytest.raises(UsageError, match="lanes=16"):
        Cluster(pulsejit.compile(amp(), 16))
