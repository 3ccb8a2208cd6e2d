"""TensorFlow Lite and LiteRT models, float and quantised."""

from pulsejit.formats.tflite.reader import read

__all__ = ["read"]
