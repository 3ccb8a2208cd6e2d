"""Formats that are not read: what each is, and how to get from it to one that is."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

_FROM_TORCH = "load it into its module and use pulsejit.from_torch, or export it with torch.onnx.export"
_FROM_TENSORFLOW = "convert it with tf.lite.TFLiteConverter, or to ONNX with tf2onnx"
_FROM_SOURCE = "use the ONNX or TFLite file that it was made from, or export one from the original model"
_CHECKPOINT = f"a PyTorch checkpoint, which holds weights but no graph; {_FROM_TORCH}"
_KERAS = f"a Keras model; {_FROM_TENSORFLOW}"
_SAVED_MODEL = f"a TensorFlow SavedModel; {_FROM_TENSORFLOW}"
_CORE_ML = f"a Core ML model; {_FROM_SOURCE}"

# Patterns of a file's first bytes.
_BY_CONTENT = {
    rb"....ORTM": "in onnxruntime's .ort format; use the .onnx file that it was converted from",
    rb"....ET\d\d": f"an ExecuTorch program; {_FROM_SOURCE}",
    rb'.{4}\0{4}\{\s*"': f"a safetensors file, which holds weights but no graph; {_FROM_TORCH}",
    rb"\x80[\x02-\x05]": f"a Python pickle, perhaps {_CHECKPOINT}",
    rb"\x89HDF": f"an HDF5 file, perhaps {_KERAS}",
    rb"GGUF|lmgg": f"a ggml file, which holds weights but no graph; {_FROM_SOURCE}",
    rb"7767517\s": f"an ncnn model; {_FROM_SOURCE}",
    rb"<\?xml[^>]*>\s*<net\b": f"an OpenVINO model; {_FROM_SOURCE}",
    rb"RIFF....WAVE|fLaC|OggS|ID3": "audio, not a model; the model comes before the input",
    rb"\x93NUMPY": "a NumPy array, not a model; the model comes before the input",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "a compressed archive; unpack it, and give the model's file",
}
_BY_SUFFIX = {
    ".mlmodel": _CORE_ML,
    ".engine": f"a TensorRT engine; {_FROM_SOURCE}",
    ".rknn": f"an RKNN model; {_FROM_SOURCE}",
    ".mnn": f"an MNN model; {_FROM_SOURCE}",
    ".pdmodel": "a Paddle model; convert it with paddle2onnx",
}
# Patterns of the paths inside a folder or an archive, the most telling first.
_BY_MEMBER = {
    r"saved_model\.pb(txt)?": _SAVED_MODEL,
    r"constants\.pkl": "a TorchScript module; load it with torch.jit.load, and export it with torch.onnx.export",
    r"archive_format|serialized_exported_program\.json": (
        "a torch.export program; load it with torch.export.load, and export it with torch.onnx.export"
    ),
    r"data\.pkl": _CHECKPOINT,
    r"model\.weights\.h5": _KERAS,
    r"com\.apple\.CoreML|coremldata\.bin": _CORE_ML,
    r"model_config\.yaml": "a NeMo model; restore it with NeMo, and call its export() for ONNX",
    r"df_dec\.onnx": "an unpacked DeepFilterNet; give the .tar.gz archive, or pack the four files into one",
    r".*\.(onnx|tflite|nam|aidax|nnef)": "a folder or an archive that holds {name}; give that file itself",
    r".*\.(safetensors|pt|pth|ckpt|ckpt\.best)|pytorch_model\.bin": _CHECKPOINT,
}


def describe_members(paths: Collection[str]) -> str | None:
    """What a folder or an archive with these paths is."""
    for pattern, what in _BY_MEMBER.items():
        for path in sorted(paths):
            if re.fullmatch(pattern, path.rpartition("/")[2]):
                return what.format(name=repr(path[:200]))
    return None


def describe(path: Path, head: bytes) -> str | None:
    """What the file that starts with `head` is, if it is of a format that is known but not read."""
    if head.startswith(b"PK\x03\x04"):
        return describe_members(_zipped(path)) or "a zip archive; unpack it, and give the model's file"
    for pattern, what in _BY_CONTENT.items():
        if re.match(pattern, head, re.DOTALL):
            return what
    # These are protobuf, as ONNX is. A frozen graph starts with a node, and ONNX with its version.
    if path.name == "saved_model.pb":
        return _SAVED_MODEL
    if path.suffix.lower() == ".pb" and head.startswith(b"\n"):
        return f"a frozen TensorFlow graph; {_FROM_TENSORFLOW}"
    return _BY_SUFFIX.get(path.suffix.lower())


def _zipped(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return ["data.pkl"] if path.suffix.lower() in (".pt", ".pth", ".ckpt") else []
