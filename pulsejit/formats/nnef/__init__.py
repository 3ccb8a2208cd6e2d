"""NNEF, with tract's extensions: a text graph and its tensor files, in a folder or a tar archive."""

from pulsejit.formats.nnef.reader import read
from pulsejit.formats.nnef.writer import write

__all__ = ["read", "write"]
