"""ONNX models."""

from pulsejit.formats.onnx.interpreter import supported_ops
from pulsejit.formats.onnx.reader import read

__all__ = ["read", "supported_ops"]
