"""Pools in Ray actors, and streams that move between them."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from pulsejit.errors import Error, UsageError
from pulsejit.program import Program
from pulsejit.runtime.arguments import Argument
from pulsejit.runtime.pushing import Blocks
from pulsejit.runtime.snapshots import Snapshot
from pulsejit.serving.host import Host
from pulsejit.system import extras

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle


def _ray() -> ModuleType:
    return extras.imported("ray", "ray", "a Cluster")


def _result(reference: "ObjectRef") -> Any:
    """Wait for whatever an actor's method returns. Its pulsejit errors are raised as they would be here."""
    ray = _ray()
    try:
        return ray.get(reference)
    except ray.exceptions.ActorUnavailableError as error:
        raise Error(f"the actor has died or is out of reach, and the call may have run: {error}") from error
    except ray.exceptions.RayActorError as error:
        raise Error(f"the actor has died, and its streams with it: {error}") from error
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise
    except ray.exceptions.ActorUnschedulableError as error:
        raise Error(f"Ray has no place for the actor; check the cluster's options: {error}") from error


class Cluster:
    """`actors` Ray actors, each with a pool of the lanes of `program`. `options` are Ray's, for each actor.

    Call `ray.init` first: where Ray runs and what it listens on is never decided here. Ray leaves an actor pending
    for as long as it lacks resources, so `open`, `move` and `loads` give up after `timeout` seconds.

    Example:

        cluster = Cluster(program, actors=2, num_cpus=1)
    """

    def __init__(self, program: Program, actors: int = 2, timeout: float = 30, **options: object) -> None:
        if not isinstance(actors, int) or actors < 1:
            raise UsageError(f"actors={actors!r} is not an integer of 1 or more")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise UsageError(f"timeout={timeout!r} is not a positive number of seconds")
        if not isinstance(program, Program) or not program.lanes:
            raise UsageError("a Cluster takes a program with lanes; compile it with lanes=16, say")
        ray = _ray()
        if not ray.is_initialized():
            raise UsageError("Ray is not running; call ray.init() first")
        self.program, self.timeout, self._options = program, timeout, options
        # A thread per lane lets every stream wait in the same batch. A restarted actor would reuse keys.
        options = {"max_concurrency": program.lanes + 1, **options, "max_restarts": 0}
        shipped = ray.put(program)
        try:
            host = ray.remote(Host).options(**options)
            self._actors: list[ActorHandle] = [host.remote(shipped) for _ in range(actors)]
        except (TypeError, ValueError) as error:
            raise UsageError(f"Ray refuses the actors' options: {error}") from error

    def _actor(self, index: int) -> "ActorHandle":
        if not self._actors:
            raise UsageError("this cluster is closed")
        if not isinstance(index, int) or not 0 <= index < len(self._actors):
            raise UsageError(f"actor={index!r} is not one of 0 to {len(self._actors) - 1}")
        return self._actors[index]

    def _answers(self, indices: list[int]) -> "list[ObjectRef]":
        """Ask these actors for their loads, and wait until each has answered or is known to be dead."""
        ray, deadline = _ray(), time.monotonic() + self.timeout
        references: list[ObjectRef] = [self._actor(index).count.remote() for index in indices]
        for index, reference in zip(indices, references):
            _, pending = ray.wait([reference], timeout=max(0, deadline - time.monotonic()))
            if pending:
                raise Error(
                    f"actor {index} has not answered in {self.timeout:g} s. Ray starts an actor only once "
                    f"its resources are free: each asks for {self._options or 'the default of one CPU'}, "
                    f"and Ray has {ray.available_resources()} free of {ray.cluster_resources()}. "
                    "Ask for less or for fewer actors, add a node, or raise timeout="
                )
        return references

    def _open_lane(self, index: int, snapshot: Snapshot | None = None) -> int:
        """Returns its key. An actor that is pending is never asked, since it would open the lane for nobody."""
        self._answers([index])
        return _result(self._actor(index).open.remote(snapshot))

    def loads(self) -> dict[int, int]:
        """The number of open streams on each living actor.

        Example:

            print(cluster.loads())
        """
        loads = {}
        for index, reference in enumerate(self._answers(list(range(len(self._actors))))):
            with suppress(Error):
                loads[index] = _result(reference)
        return loads

    def open(self, actor: int | None = None) -> "RemoteStream":
        """A fresh stream on the actor whose number is `actor`, or else on the one that has the fewest.

        Example:

            stream = cluster.open()
        """
        loads = self.loads() if actor is None else {actor: 0}
        # Another thread may take the last lane of an actor first. With no actor alive, the first says why.
        *preferred, last = sorted(loads, key=loads.__getitem__) or [0]
        for index in preferred:
            with suppress(UsageError):
                return RemoteStream(self, index)
        return RemoteStream(self, last)

    def close(self) -> None:
        """End the actors, and every stream on them.

        Example:

            cluster.close()
        """
        while self._actors:
            _ray().kill(self._actors.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteStream:
    """A lane of an actor, with a stream's methods. They return new arrays. `actor` says where it is."""

    def __init__(self, cluster: Cluster, actor: int) -> None:
        self.cluster, self.actor = cluster, actor
        self._key = cluster._open_lane(actor)
        self._use = threading.Lock()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._use.acquire(blocking=False):
            raise UsageError("this stream is in use on another thread; give each thread its own")
        try:
            yield
        finally:
            self._use.release()

    def _send(self, actor: int, key: int, method: str, *arguments: object) -> Any:
        return _result(self.cluster._actor(actor).call.remote(key, method, *arguments))

    def _call(self, method: str, *arguments: object) -> Any:
        with self._alone():
            return self._send(self.actor, self._key, method, *arguments)

    def _arrays(self, method: str, *arguments: object) -> Blocks:
        """Ray's arrays are read-only views of its own memory."""
        return tuple(None if array is None else array.copy() for array in self._call(method, *arguments))

    def step(self, *pulses: Argument) -> Blocks:
        if self.cluster.program.inputs and not pulses:
            raise UsageError("a remote stream has no inputs to write in place; pass the pulse to step")
        return self._arrays("step", *pulses)

    def push(self, *blocks: Argument) -> Blocks:
        return self._arrays("push", *blocks)

    def flush(self) -> Blocks:
        return self._arrays("flush")

    def reset(self) -> None:
        self._call("reset")

    def snapshot(self) -> Snapshot:
        return self._call("snapshot")

    def restore(self, snapshot: Snapshot) -> None:
        self._call("restore", snapshot)

    def close(self) -> None:
        self._call("close")

    def move(self, actor: int) -> None:
        """Carry on in another actor, mid-signal. If that one has no room, the stream stays where it is."""
        with self._alone():
            old = self.actor, self._key
            if actor != self.actor:
                self.actor, self._key = actor, self.cluster._open_lane(actor, self._send(*old, "snapshot"))
                with suppress(Error):  # an actor that died just now has freed the lane too
                    self._send(*old, "close")
