"""The `pulsejit` command. Each subcommand is a module with a `main`, imported only when it is chosen."""

import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from pulsejit.cli.parser import EXAMPLES, build_parser
from pulsejit.errors import Error

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 for bad input or a failed check, 2 for bad usage."""
    _fill_closed_descriptors()
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _command(arguments.command)(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again at exit, which must find somewhere to write.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Error, OSError, MemoryError) as error:
        print(f"pulsejit: error: {_with_flags(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    return 0


def _command(name: str) -> Callable[[Namespace], None]:
    match name:
        case "bench":
            from pulsejit.cli.bench import main
        case "cache":
            from pulsejit.cli.cache import main
        case "demo":
            from pulsejit.cli.demo import main
        case "export":
            from pulsejit.cli.export import main
        case "inspect":
            from pulsejit.cli.inspect import main
        case "live":
            from pulsejit.cli.live import main
        case "run":
            from pulsejit.cli.run import main
        case _:
            from pulsejit.cli.verify import main
    return main


def _fill_closed_descriptors() -> None:
    """A standard descriptor that is closed would go to the next file opened, and so would what is written to it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stderr is None:  # `print` would fall back on standard output
        sys.stderr = open(os.devnull, "w", errors="backslashreplace")  # noqa: SIM115


def _with_flags(message: str) -> str:
    """The library's remedies name keyword arguments; add how each is spelled here."""
    message = re.sub(r"\n +in Python: .*", "", message)
    prose = re.sub(r"\n +--.*", "", message)  # without the lines that are flags already
    names = dict.fromkeys(name for name in re.findall(r"\b(\w+)=", prose) if name in EXAMPLES)
    flags = ", ".join(f"--{name.replace('_', '-')} {EXAMPLES[name]}" for name in names)
    return f"{message}\n(on the command line: {flags})" if flags else message
