"""Places in the module's source, for naming nodes and for pointing at faults."""

import linecache
import logging
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

from pulsejit.graph.core import NodeError

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LAYERS_FOLDER = os.path.dirname(torch.nn.modules.__file__) + os.sep


@dataclass(frozen=True)
class Site:
    """One instruction of the module's code."""

    code: CodeType
    instruction: int
    line: int
    caller: "Site | None" = field(default=None, compare=False)  # the `forward` that a helper was called from

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.code.co_filename, self.line).strip()

    def only_reports(self) -> bool:
        """Whether what is computed here can go nowhere but into an assertion or a message."""
        is_alone = ";" not in self.source and ":=" not in self.source
        is_report = self.source.startswith(("assert ", "print(")) and is_alone
        return is_report or self.code.co_filename == logging.__file__

    def leads_to(self, other: "Site | None") -> bool:
        """Whether `other` is on this line or the next, as the `raise` after an `if` is."""
        return other is not None and other.code is self.code and 0 <= other.line - self.line <= 1

    def quoted(self) -> str:
        """As a traceback shows it."""
        place = f'  File "{self.code.co_filename}", line {self.line}, in {self.code.co_name}'
        lines = [self.caller.quoted() if self.caller else "", place, self.source and f"    {self.source}"]
        return "\n".join(filter(None, lines))


class Refusal(NodeError):
    """Says what cannot be captured and what to change, then quotes the line."""

    def __init__(self, reason: str, site: Site | None) -> None:
        super().__init__(f"{reason}\n{site.quoted()}" if site else reason)
        self.site = site


def is_the_modules(code: CodeType) -> bool:
    """Whether code is neither PyTorch's nor pulsejit's."""
    return not code.co_filename.startswith((_OWN_FOLDER, _TORCH_FOLDER))


def is_a_layers(code: CodeType) -> bool:
    """Whether code is that of one of PyTorch's layers, or of their base class."""
    return code.co_filename.startswith(_LAYERS_FOLDER)


def running_frames() -> Iterator[FrameType]:
    """The module's frames and those of PyTorch's layers, from the innermost out to the call of the module."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not call.__code__:
        if is_the_modules(frame.f_code) or is_a_layers(frame.f_code):
            yield frame
        frame = frame.f_back


def current_site() -> Site | None:
    """The line being run. It is one of PyTorch's only if the module is made of PyTorch's layers alone."""
    frames = list(running_frames())
    frames = [frame for frame in frames if is_the_modules(frame.f_code)] or frames
    if not frames:
        return None
    forward = next((frame for frame in frames if frame.f_code.co_name == "forward"), frames[0])
    return _site(frames[0], None if forward is frames[0] else _site(forward, None))


def current_frame() -> FrameType | None:
    """The innermost of the module's own."""
    return next((frame for frame in running_frames() if is_the_modules(frame.f_code)), None)


def _site(frame: FrameType, caller: Site | None) -> Site:
    return Site(frame.f_code, frame.f_lasti, frame.f_lineno, caller)


def site_of(error: BaseException) -> Site | None:
    """The innermost of the module's lines that an exception came through."""
    site, entry = None, error.__traceback__
    while entry:
        if is_the_modules(entry.tb_frame.f_code):
            site = Site(entry.tb_frame.f_code, entry.tb_lasti, entry.tb_lineno)
        elif site and entry.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
            break
        entry = entry.tb_next
    return site


def call(module: Callable[..., object], arguments: list[object], keywords: dict[str, object]) -> object:
    """Every run of the module starts here, so that the frames further out are known not to be its own."""
    return module(*arguments, **keywords)
