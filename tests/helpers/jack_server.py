"""A private JACK server with no hardware behind it."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

DEVICE, RATE = "system JACK", 48000  # as PortAudio names the server's own ports


@contextmanager
def jack_server(period, *flags):
    """Yields the environment variables that lead a client to it, and to no other."""
    variables = {
        "JACK_DEFAULT_SERVER": f"pulsejit-{secrets.token_hex(4)}",
        "JACK_NO_START_SERVER": "1",
        "JACK_NO_AUDIO_RESERVATION": "1",
    }
    quiet = {"env": {**os.environ, **variables}, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = ["jackd", "--no-realtime", *flags, "-d", "dummy", "-r", str(RATE), "-p", str(period)]
    with subprocess.Popen(command, **quiet) as server:
        try:
            subprocess.run(["jack_wait", "--wait", "--timeout", "30"], check=True, **quiet)
            yield variables
        finally:
            server.terminate()
    # A client that outlives the server leaves its semaphore behind.
    for path in Path("/dev/shm").glob(f"jack_sem.*_{variables['JACK_DEFAULT_SERVER']}_*"):
        path.unlink(missing_ok=True)
