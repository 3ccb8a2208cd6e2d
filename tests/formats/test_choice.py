"""A format that is not read is named, with a remedy."""

import pickle
import struct
import tarfile
import zipfile

import pytest

import pulsejit

FILES = {
    "model.ort": (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format; use the \.onnx"),
    "model.safetensors": (struct.pack("<Q", 20) + b'{"w":{"dtype":"F32"}}', "safetensors.*from_torch"),
    "model.pth": (pickle.dumps({}, 2), "checkpoint.*from_torch"),
    "model.h5": (b"\x89HDF\r\n\x1a\n", "Keras.*TFLiteConverter"),
    "frozen.pb": (b"\n\x05input", "frozen TensorFlow"),
    "saved_model.pb": (b"\x08\x01\x12", "SavedModel"),
    "model.xml": (b'<?xml version="1.0"?>\n<net name="a">', "OpenVINO"),
    "model.tar.bz2": (b"BZh91AY", "unpack it"),
    "speech.wav": (b"RIFF\0\0\0\0WAVEfmt ", "audio, not a model"),
    "pointer.tflite": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "page.tar.gz": (b"\n\n<!DOCTYPE html><html>", "web page"),
    "config.json": (b'{"hidden_size": 4}', "configuration"),
    "amp.json": (b'{"architecture": "LSTM", "weights": []}', r"end its name in \.nam"),
    "weights.json": (b'{"state_dict": {}}', "PyTorch weights"),
}
MEMBERS = {
    "archive/data.pkl": "PyTorch checkpoint",
    "archive/data.pkl archive/constants.pkl": "TorchScript",
    "config.json model.weights.h5": "Keras",
    "saved_model.pb variables": "SavedModel",
    "encoder.onnx tokens.txt": "holds 'encoder.onnx'; give that file",
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_named(tmp_path, name):
    content, message = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pulsejit.ModelError, match=f"{name}: it .*{message}"):
        pulsejit.compile(tmp_path / name)


@pytest.mark.parametrize("names", MEMBERS)
def test_a_folder_or_an_archive_is_named_by_what_it_holds(tmp_path, names):
    (folder := tmp_path / "folder").mkdir()
    with zipfile.ZipFile(tmp_path / "zipped.pt", "w") as zipped, tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in names.split():
            zipped.writestr(name, "")
            tar.addfile(tarfile.TarInfo(name))
            (folder / name.rpartition("/")[2]).touch()
    for path in tmp_path.iterdir():
        with pytest.raises(pulsejit.ModelError, match=MEMBERS[names]):
            pulsejit.compile(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attenuation_limit": 12}, "only to DeepFilterNet"),
        ({"slim": 2}, "not a number from 0 to 1"),
        ({"slim": 0.5}, "only one size"),
    ],
)
def test_an_option_of_another_format_is_refused(tmp_path, options, message):
    (path := tmp_path / "room.nam").write_text(
        '{"architecture": "Linear", "config": {"receptive_field": 1, "bias": false}, "weights": [1]}'
    )
    with pytest.raises(pulsejit.UsageError, match=message):
        pulsejit.load(path, **options)
