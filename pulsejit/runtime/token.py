"""Keeping a second thread off a stream, without ever waiting."""

from collections import deque

from pulsejit.errors import UsageError

BUSY = "this stream is in use on another thread; give each thread its own, from program.stream()"


class Token(deque[None]):
    """Whoever takes the one item out may touch the stream, and puts the item back afterwards.

    Ctrl-C must never lose the item. Python raises `KeyboardInterrupt` as a function starts, as a builtin
    returns, or as a loop goes round. So the item is taken with `del`, directly before a `try`, and
    putting it back is the first thing that the `finally` does. A `with` block would call `__exit__` first.
    """

    __slots__ = ("ready",)

    def __init__(self) -> None:
        super().__init__([None])
        # Whether the stream is open and between pulses. It is here because a step has the token at hand,
        # whereas the weights have pushed every other object out of the processor's caches.
        self.ready = True

    def take(self) -> None:
        try:
            del self[0]
        except IndexError:
            raise UsageError(BUSY) from None
