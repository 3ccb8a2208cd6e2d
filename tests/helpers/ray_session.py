"""What test_cluster.py runs on a real Ray. Takes the paths of a pickled program and of a folder for Ray."""

import pickle
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from helpers.embedded_models import pulses_for, signals_for
from helpers.manual import code_of
from helpers.support import assert_law, streamed
from pulsejit import Error, UsageError
from pulsejit.serving import Cluster


def a_stream_moves_mid_signal(cluster, program):
    (x,), stream, parts = signals_for(program, 500), cluster.open(), []
    for index, block in enumerate(np.array_split(x, 7, 2)):  # each leaves part of a pulse waiting
        parts += stream.push(block)
        stream.move(index % 2)
        assert cluster.loads() == {index % 2: 1, 1 - index % 2: 0}
    parts += stream.flush()
    np.testing.assert_array_equal(np.concatenate(parts, 2), streamed(program, [x])[0])
    assert all(part.flags.writeable for part in parts)
    stream.close()


def threads_step_their_own_streams(cluster, program):
    def serve(seed):
        stream, plain = cluster.open(), program.stream()
        for pulses in pulses_for(program, 10 + seed, seed=seed):
            assert_law(stream.step(*pulses), plain.step(*pulses))
        plain.restore(stream.snapshot())
        assert_law(stream.flush(), plain.flush())
        stream.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, range(4)))


def errors_are_clear(cluster, program):
    streams = [cluster.open() for _ in range(2 * program.lanes)]
    assert [stream.actor for stream in streams] == [0, 1] * program.lanes
    first, (pulses,) = streams[0], pulses_for(program, 1)
    for message, action in [
        ("pool is full", cluster.open),
        ("pool is full", lambda: first.move(1)),
        ("actor=2", lambda: first.move(2)),
        ("takes shape", lambda: first.step(np.zeros(3))),
        ("pass the pulse", first.step),
    ]:
        with pytest.raises(UsageError, match=message):
            action()
    assert_law(first.step(*pulses), program.stream().step(*pulses))
    first.close()
    successor = cluster.open()
    with pytest.raises(UsageError, match="closed"):
        first.step(*pulses)
    for stream in (successor, *streams[1:]):
        stream.close()


def a_dead_actor_is_avoided(cluster, program, ray):
    stream = cluster.open(0)
    ray.kill(cluster._actors[0])
    with pytest.raises(Error, match="has died"):
        for _ in range(10_000):  # the kill is not instant
            stream.reset()
    assert cluster.open().actor == 1


def a_pending_actor_is_not_waited_for(program):
    with Cluster(program, actors=1, timeout=0.3, num_cpus=64) as cluster:
        for action in (cluster.loads, cluster.open, lambda: cluster.open(0)):
            with pytest.raises(Error, match=r"actor 0 has not answered.*'num_cpus': 64.*'CPU': 2"):
                action()


def main(program, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray starts only where there is no network"
    import ray

    with pytest.raises(UsageError, match=r"ray\.init"):
        Cluster(program)
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    try:
        a_pending_actor_is_not_waited_for(program)
        exec(code_of("docs/serving.md", "Cluster"), {})
        with Cluster(program, actors=2, timeout=120) as cluster:
            for check in (a_stream_moves_mid_signal, threads_step_their_own_streams, errors_are_clear):
                check(cluster, program)
            a_dead_actor_is_avoided(cluster, program, ray)
        with pytest.raises(UsageError, match="cluster is closed"):
            cluster.open()
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(pickle.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2])
