"""The calls of Windows that deal with who may use a file. Security descriptors go in and out as text (SDDL)."""

import ctypes
import msvcrt
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, wintypes
from functools import cache
from pathlib import Path

assert sys.platform == "win32"  # so that type checkers elsewhere stop here

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel.CreateFileW.restype = wintypes.HANDLE

_SDDL_REVISION, _FILE_OBJECT, _TOKEN_USER = 1, 1, 1
_OWNER, _ACCESS_LIST = 1, 4  # parts of a security descriptor
_PROCESS_TOKEN = wintypes.HANDLE(-4)  # stands for this process's own
_INVALID_HANDLE = wintypes.HANDLE(-1).value
_GENERIC_WRITE, _CREATE_NEW, _NORMAL_FILE = 0x40000000, 1, 0x80


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("inherited", wintypes.BOOL))


def _require(succeeded: object) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


@contextmanager
def _allocated() -> Iterator[wintypes.LPVOID]:
    """A pointer for Windows to set to memory that the caller must free."""
    pointer = wintypes.LPVOID()
    try:
        yield pointer
    finally:
        _kernel.LocalFree(pointer)


@contextmanager
def _parsed(security: str) -> Iterator[wintypes.LPVOID]:
    with _allocated() as descriptor:
        convert = _security.ConvertStringSecurityDescriptorToSecurityDescriptorW
        _require(convert(security, _SDDL_REVISION, byref(descriptor), None))
        yield descriptor


def _spelled(descriptor: wintypes.LPVOID, parts: int) -> str:
    with _allocated() as text:
        convert = _security.ConvertSecurityDescriptorToStringSecurityDescriptorW
        _require(convert(descriptor, _SDDL_REVISION, parts, byref(text), None))
        return ctypes.wstring_at(text)


@cache
def user() -> str:
    """This process's user, as descriptors spell it: "S-1-5-21-...", or two letters for a built-in one."""
    answer, size = (
        (ctypes.c_size_t * 32)(),
        wintypes.DWORD(),
    )  # a pointer to the identifier, which lies after it
    _require(
        _security.GetTokenInformation(_PROCESS_TOKEN, _TOKEN_USER, answer, ctypes.sizeof(answer), byref(size))
    )
    with _allocated() as text:
        _require(_security.ConvertSidToStringSidW(wintypes.LPVOID(answer[0]), byref(text)))
        with _parsed(f"O:{ctypes.wstring_at(text)}") as descriptor:
            return _spelled(descriptor, _OWNER).removeprefix("O:")


def security_of(file_descriptor: int) -> str:
    """The owner and the access control list of an open file."""
    handle, parts = wintypes.HANDLE(msvcrt.get_osfhandle(file_descriptor)), _OWNER | _ACCESS_LIST
    with _allocated() as descriptor:
        if code := _security.GetSecurityInfo(
            handle, _FILE_OBJECT, parts, None, None, None, None, byref(descriptor)
        ):
            raise ctypes.WinError(code)
        return _spelled(descriptor, parts)


def create_file(path: Path, security: str) -> None:
    """It is guarded from the start, so that nobody can open it first."""
    with _parsed(security) as descriptor:
        attributes = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)
        handle = _kernel.CreateFileW(
            str(path), _GENERIC_WRITE, 0, byref(attributes), _CREATE_NEW, _NORMAL_FILE, None
        )
        _require(handle != _INVALID_HANDLE)
    _kernel.CloseHandle(wintypes.HANDLE(handle))
