"""Metadata as exporters write it, on small models with the same ports."""

import numpy as np
import pytest
from helpers.called_models import assumed, called, parsed, windows
from helpers.models import noise
from helpers.support import assert_law, streamed

import pulsejit


def test_chunks_of_a_recogniser_with_an_integer_count():
    model = parsed(
        """(float[N,7,2] x, float[N,3,2] cached_conv, int64[N] processed_lens)
        => (float[N,2,3] encoder_out, float[N,3,2] new_cached_conv, int64[N] new_processed_lens) {
        t = Transpose<perm = [0, 2, 1]>(x) new_cached_conv = Conv<strides = [2]>(t, w)
        s = Add(new_cached_conv, cached_conv)
        count = Cast<to = 1>(processed_lens) z = Add(s, count) encoder_out = Transpose<perm = [0, 2, 1]>(z)
        new_processed_lens = Add(processed_lens, two) }""",
        {"T": 7, "decode_chunk_len": 4}, w=(3, 2, 5), two=[2],
    )  # fmt: skip
    program, signal = pulsejit.compile(model), noise(1, 30, 2)
    state = {name: f"new_{name}" for name in ("cached_conv", "processed_lens")}
    found = {"dims": {"N": 1}, "axes": {"x": 1, "encoder_out": 1}, "advance": {"x": 4}, "state": state}
    assert program.assumed == found and assumed(model, **found) == {}
    start = {"cached_conv": np.zeros((1, 3, 2), "f"), "processed_lens": np.zeros(1, np.int64)}
    expected = called(model, [{"x": x} for x in windows(signal, 1, 7, 4)], state, start)["encoder_out"]
    assert_law(streamed(program, [signal]), [np.concatenate(expected, 1)])
    assert assumed(model, state=state) == {"dims": {"N": 1}}  # one call a step, as state= alone means


def test_a_count_that_a_recogniser_does_not_give_back_is_kept_for_it():
    model = parsed(
        """(float[N,4,2] x, int64[N] processed_lens) => (float[N,4,2] encoder_out) {
        count = Cast<to = 1>(processed_lens) encoder_out = Add(x, count) }""",
        {"T": 4, "decode_chunk_len": 4, "chunk_size": 3},
    )
    signal = noise(1, 12, 2)
    assert_law(streamed(pulsejit.compile(model), [signal]), [signal + np.repeat([0, 3, 6], 4)[:, None]])


WENET = """(float[1,T,2] chunk, int64 offset, int64 required_cache_size, float[1,1,T_CACHE,2] att_cache,
    bool[1,1,T_ADD_T_CACHE] att_mask) => (float[1,T,2] output, float[1,1,T_CACHE,2] r_att_cache) {
    t = Transpose<perm = [0, 2, 1]>(chunk) c = Conv<strides = [2]>(t, w) e = Transpose<perm = [0, 2, 1]>(c)
    u = Unsqueeze(e, zero) keys = Concat<axis = 2>(att_cache, u) size = Unsqueeze(required_cache_size, zero)
    start = Neg(size) r_att_cache = Slice(keys, start, end, two) shown = Cast<to = 1>(att_mask)
    k = Squeeze(keys, zero) lifted = Exp(k) mixed = MatMul(shown, lifted) position = Cast<to = 1>(offset)
    a = Add(e, mixed) output = Add(a, position) }"""


def wenet(left_chunks):
    metadata = {"chunk_size": 2, "left_chunks": left_chunks, "subsampling_rate": 2, "right_context": 2}
    return parsed(WENET, metadata, w=(2, 2, 3), zero=[0], two=[2], end=[99])


def test_an_encoder_whose_caller_keeps_its_position_and_its_mask():
    model, signal = wenet(3), noise(1, 32, 2)
    feeds = [
        {"chunk": x, "offset": np.array(6 + 2 * k), "att_mask": np.arange(8)[None, None] >= 6 - 2 * k}
        for k, x in enumerate(windows(signal, 1, 5, 4))
    ]
    start = {"att_cache": np.zeros((1, 1, 6, 2), "f"), "required_cache_size": np.array(6)}
    expected = called(model, feeds, {"att_cache": "r_att_cache"}, start)["output"]
    assert_law(pulsejit.load(model, infer=True).run(signal), [np.concatenate(expected, 1)])
    with pytest.raises(pulsejit.Error, match="grows without end"):
        pulsejit.compile(wenet(-1))


def test_windows_with_a_length_input_and_caches_sized_by_metadata():
    model = parsed(
        """(float[?,2,?] audio_signal, int64[?] length, float[?,2,?] cache_last_time)
        => (float[?,2,?] logprobs, float[?,2,?] cache_last_time_next) {
        j = Concat<axis = 2>(cache_last_time, audio_signal) logprobs = Conv(j, w)
        cache_last_time_next = Slice(j, start, end, two) }""",
        {"window_size": 6, "chunk_shift": 4, "cache_last_time_dim1": 2, "cache_last_time_dim2": 3},
        w=(2, 2, 6), start=[-3], end=[99], two=[2],
    )  # fmt: skip
    found = assumed(model)
    assert found["shapes"] == {"audio_signal": (1, 2, 6), "cache_last_time": (1, 2, 3)}
    assert (found["constants"], found["advance"]) == ({"length": 6}, {"audio_signal": 4})


def denoiser(**changes):
    metadata = {
        **{"sample_rate": 8000, "n_fft": 16, "hop_length": 8, "window_length": 16, "window_type": "vorbis"},
        **{"center": 1, "normalized": 0, "erb_norm_init": "0.5", "spec_norm_init": "2,3", **changes},
    }
    return parsed(
        """(float[1,1,9,2] spec, float[4] state_in) => (float[1,1,9,2] spec_e, float[4] state_out) {
        gain = ReduceSum<keepdims = 0>(state_in) spec_e = Mul(spec, gain) state_out = Identity(state_in) }""",
        metadata,
    )


def test_a_denoisers_stft_rate_and_starting_state():
    graph, wave = pulsejit.load(denoiser(), front_end=True), noise(1, 50)
    assert graph.rate == 8000
    assert_law(graph.run(wave), [5.5 * wave])
    assert assumed(denoiser()) == {
        "initial": {"state_in": (0.5, 2, 3, 0)},
        "state": {"state_in": "state_out"},
    }
    assert assumed(denoiser(), axes={"spec": 1})["rate"] == 1000
    assert assumed(denoiser(window_length=12), front_end=True)["stft"] == (16, 8, "vorbis:12")
    assert_law(
        pulsejit.load(denoiser(window_length=12), front_end=True, initial={"state_in": 1}).run(wave),
        [4 * wave],
    )


@pytest.mark.parametrize(
    "changes", [{"center": 0}, {"normalized": 1}, {"window_type": "povey"}, {"n_fft": "many"}]
)
def test_an_stft_of_another_kind_is_not_guessed_at(changes):
    with pytest.raises(pulsejit.UsageError, match="stft="):
        pulsejit.load(denoiser(**changes), front_end=True)
