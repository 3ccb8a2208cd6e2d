"""The DeepFilterNet archive, against its authors' output and a frame-by-frame NumPy enhancer."""

import io
import tarfile

import numpy as np
import onnx.parser
import pytest
import soundfile
from helpers.support import SHARED, assert_law, needs_shared, streamed

import pulsejit
from pulsejit.cli import main
from pulsejit.graph import dsp

RATE, SIZE, BANDS, BINS, TAPS = 8000, 32, 4, 5, 3
CONFIG = """
[train]
model = {model}
[df]
sr = 8000
fft_size = 32
hop_size = {hop}
nb_erb = 4
nb_df = 5
norm_tau = 0.1
min_nb_erb_freqs = 2
df_lookahead = {ahead}
[deepfilternet]
df_order = 3
conv_lookahead = {ahead}
dfop_method = df
df_n_iter = 1
"""
SKIPS = ", ".join(f"float[1,1,S,4] e{index}" for index in range(4))
# Networks with the real ones' ports: the gains are the sigmoid of the levels, and each bin's filter repeats
# its normalised value.
NETWORKS = {
    "enc.onnx": f"""g (float[1,1,S,4] erb, float[1,2,S,5] spec) =>
        ({SKIPS}, float[1,1,S,4] emb, float[1,2,S,5] c0) {{
        e0 = Identity(erb) e1 = Neg(erb) e2 = Abs(erb) e3 = Relu(erb) emb = Tanh(erb) c0 = Identity(spec) }}""",
    "erb_dec.onnx": f"g (float[1,1,S,4] emb, {SKIPS}) => (float[1,1,S,4] m) {{ m = Sigmoid(e3) }}",
    "df_dec.onnx": """g (float[1,1,S,4] emb, float[1,2,S,5] c0) => (float[1,S,5,6] coefs) {
        c = Transpose<perm = [0, 2, 3, 1]>(c0) t = Tanh(c) coefs = Concat<axis = 3>(c, t, t) }""",
}
WAVE = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 203)).astype(np.float32)


def archive(path, hop=16, ahead=1, model="deepfilternet3", **replaced):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    files = {
        name: onnx.parser.parse_model(header + text).SerializeToString() for name, text in NETWORKS.items()
    }
    files["config.ini"] = CONFIG.format(hop=hop, ahead=ahead, model=model).encode()
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            if content := replaced.get(name.partition(".")[0], content):
                member = tarfile.TarInfo(f"tmp/export/{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def enhanced(wave, hop, ahead, limit=None, beta=0, version=3):
    window = np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(SIZE) + 0.5) / SIZE) ** 2)
    bands, decay = dsp.erb_bands(RATE, SIZE, BANDS), round(np.exp(-hop / RATE / 0.1), 3)
    padded = np.pad(wave, (SIZE - hop, SIZE))
    frames = np.lib.stride_tricks.sliding_window_view(padded, SIZE)[::hop]
    noisy = np.fft.rfft(frames * window) * 2 * hop / SIZE**2
    level, size, features = np.linspace(-60, -90, BANDS), np.linspace(1e-3, 1e-4, BINS), []
    for spectrum in noisy:
        decibels = 10 * np.log10(abs(spectrum) ** 2 @ bands / bands.sum(0) + 1e-10)
        level = decay * level + (1 - decay) * decibels
        size = decay * size + (1 - decay) * abs(spectrum[:BINS])
        features.append(((decibels - level) / 40, spectrum[:BINS] / np.sqrt(size)))
    features = features[ahead:] + [(np.zeros(BANDS), np.zeros(BINS))] * ahead
    gains = 1 / (1 + np.exp(-np.array([levels for levels, _ in features])))
    if version == 2:
        gains, beta = (1 + beta) * gains / (1 + beta / np.sin(np.pi * gains / 2) ** 2), 0
    masked, result = noisy * (gains @ bands.T), np.zeros(len(padded))
    around = np.pad(masked if version == 2 else noisy, [(TAPS - 1 - ahead, ahead), (0, 0)])
    for index, (_, unit) in enumerate(features):
        clean = masked[index]
        squashed = np.tanh(unit.real) + 1j * np.tanh(unit.imag)
        clean[:BINS] = (around[index : index + TAPS, :BINS] * [unit, squashed, squashed]).sum(0)
        gain = np.clip(abs(clean) / (abs(noisy[index]) + 1e-12), 1e-12, 1)
        clean *= (1 + beta) / (1 + beta / np.sin(np.pi * gain / 2) ** 2)
        share = 0 if limit is None else 10 ** (-limit / 20)
        clean = share * noisy[index] + (1 - share) * clean
        result[index * hop :][:SIZE] += np.fft.irfft(clean) * SIZE * window
    return result[SIZE - hop :][: len(wave)]


@pytest.mark.parametrize(
    ("hop", "ahead", "options", "meaning"),
    [
        (16, 1, {}, {}),
        (8, 0, {}, {}),
        (16, 2, {"attenuation_limit": 6, "post_filter": True}, {"limit": 6, "beta": 0.02}),
        (16, 0, {"post_filter": 0.5}, {"beta": 0.5}),
    ],
)
def test_sizes_come_from_the_configuration(tmp_path, hop, ahead, options, meaning):
    graph = pulsejit.load(archive(tmp_path / "model.tar.gz", hop, ahead), **options)
    assert graph.rate == RATE
    assert_law(graph.run(WAVE), [enhanced(WAVE[0], hop, ahead, **meaning)[None]])


@pytest.mark.parametrize("beta", [0, 0.3])
def test_version_2_filters_what_the_gains_leave(tmp_path, beta):
    program = pulsejit.compile(archive(tmp_path / "model.tar.gz", model="deepfilternet2"), post_filter=beta)
    assert_law(streamed(program, [WAVE]), [enhanced(WAVE[0], 16, 1, beta=beta, version=2)[None]])


def test_long_digital_silence_leaves_it_working(tmp_path):
    program = pulsejit.compile(archive(tmp_path / "model.tar.gz"), post_filter=True)
    wave = np.pad(WAVE, [(0, 0), (160_000, 0)])
    (result,) = streamed(program, [wave])
    assert_law([result[:, -1000:]], [enhanced(wave[0, -40_203:], 16, 1, beta=0.02)[None, -1000:]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "deepfilternet"}, "'deepfilternet', but only DeepFilterNet2 and"),
        (
            {"config": b"[train]\nmodel = deepfilternet2\n[deepfilternet]\ndfop_method = real_unfold"},
            "only 'df'",
        ),
        ({"hop": 17}, "config.ini: hop_size is 17"),
        ({"config": b"[train]\nmodel = deepfilternet3"}, "config.ini: No section: 'df'"),
        ({"enc": None}, "one enc.onnx, but this holds 0"),
        ({"erb_dec": b"\xff\xff"}, "erb_dec.onnx: it is cut short"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, changes, message):
    with pytest.raises(pulsejit.ModelError, match=message):
        pulsejit.load(archive(tmp_path / "model.tar.gz", **changes))


@needs_shared
def test_the_published_archive_gives_its_authors_output(tmp_path):
    model, noisy = SHARED / "models/published/DeepFilterNet3_onnx.tar.gz", SHARED / "audio/noisy_48k.wav"
    assert main(["run", str(model), str(noisy), "-o", str(tmp_path / "clean.wav")]) == 0
    expected = soundfile.read(SHARED / "audio/noisy_48k.dfn3.wav")[0]
    assert_law([soundfile.read(tmp_path / "clean.wav")[0]], [expected])
