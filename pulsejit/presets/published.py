"""Widely used files, known by the SHA-256 of their content, with the options that their authors' own code uses."""

from dataclasses import dataclass

from pulsejit.presets.preset import Preset


@dataclass(frozen=True)
class Published:
    name: str
    inputs: dict[str, tuple[int | None, ...]]  # None stands for any extent
    presets: tuple[Preset, ...]  # the first, unless the user's options agree better with another
    digests: tuple[str, ...]
    second_stages: tuple[str, ...] = ()  # the digests of the file that follows this one in its front end


def _silero(rate: int, samples: int, context: int = 0, takes_rate: bool = True) -> Preset:
    return Preset(
        always={"rate": rate, **({"constants": {"sr": rate}} if takes_rate else {})},
        call={"shapes": {"input": (1, context + samples)}},
        framing={"axes": {"input": 1}, "context": {"input": context}},
    )


PUBLISHED = (
    Published(
        "Silero VAD 5 and 6",  # github.com/snakers4/silero-vad
        {"input": (None, None), "state": (2, None, 128), "sr": ()},
        (_silero(16000, 512, 64), _silero(8000, 256, 32)),
        (
            "6b99cbfd39246b6706f98ec13c7c50c6b299181f2474fa05cbc8046acc274396",  # 5.0
            "2623a2953f6ff3d2c1e61740c6cdb7168133479b267dfef114a4a3cc5bdd788f",  # 5.1
            "af041980f376ecf5629822dd3f5b6f79b41c957a05ee52a79a2898e215ba6f66",  # 5.1, opset 13
            "597d30b3ec076608d059477bb14cfeffdf951bf5cae370d38f65d33bbfe82004",  # 6.0
            "1a153a22f4509e292a94e67d6f9b85e8deb25b4988682b7e174c65279d8788e3",  # 6.2
            "7671cd04b004e9076da0d4a7b1a5aec36adf161c39230c1cb94a4fd5db6bbd28",  # 6.2, opset 18
            "f6f4407b41e05e277e7f5cfd9b9ae957b1dfe763c6076a934734c0b448e09b31",  # 6.3
        ),
    ),
    Published(
        "Silero VAD 5 and 6 for 16 kHz",
        {"input": (None, None), "state": (2, None, 128), "sr": ()},
        (_silero(16000, 512, 64),),
        (
            "b6875a49bacf6d57826a7e0a549d5a05d769ee34405cadcc9ff8b4442544b1f9",  # 5.1
            "794ed8a51d4f37faf0555383aa34dbaeeb83e3031a1df1e0351c457e1142bd3e",  # 6.0
            "7ed98ddbad84ccac4cd0aeb3099049280713df825c610a8ed34543318f1b2c49",  # 6.2
            "59892301a48e373121ff29ef512598b4e5ff7ebba1a461e05d490fb3c21b354b",  # 6.3
        ),
    ),
    Published(
        "Silero VAD 5 and 6 with no input for the rate",
        {"input": (None, None), "state": (2, None, 128)},
        (_silero(16000, 512, 64, takes_rate=False),),
        (
            "1e0b195ad4806595ef4466f419d16fca7e4afcfc6669b8c0b5f76ea87547c769",  # float16
            "7776b81ad1b0350c15d7f1555943b9232eb53e9ca5d989c6d0cea9ebc8664d87",  # for OpenVINO
        ),
    ),
    Published(
        "Silero VAD 4",
        {"input": (None, None), "sr": (), "h": (2, None, 64), "c": (2, None, 64)},
        (_silero(16000, 512), _silero(8000, 256)),
        (
            "429ed81bd54a8b9912299f887f0baded628eecd47c34041deff21eceb2423b0e",  # as first released
            "a35ebf52fd3ce5f1469b2a36158dba761bc47b973ea3382b3186ca15b1f5af28",  # 4.0
        ),
    ),
    Published(
        "Silero VAD 3",
        {"input": (1, None), "h0": (2, 1, 64), "c0": (2, 1, 64)},
        (_silero(16000, 1536, takes_rate=False),),
        (
            "f87d83bb8929f0608b1b907d3f520b865758a93e34f27e78b21d69d1a9fe54ec",  # 3.1
        ),
    ),
    Published(
        "GTCRN",  # github.com/Xiaobin-Rong/gtcrn
        {
            "mix": (1, 257, 1, 2),
            "conv_cache": (2, 1, 16, 16, 33),
            "tra_cache": (2, 3, 1, 1, 16),
            "inter_cache": (2, 1, 33, 16),
        },
        (Preset(front_end={"stft": (512, 256, "sqrt-hann"), "rate": 16000}),),
        (
            "f648b02f2d7ff96ebcb0eec2219688a08ed12fe7e3d50f248605a90eba8cad17",  # as exported
            "b4718df6228e7bdf1a8a435cf98f838636eb2fd331acabf86ba87c5192ebcb87",  # simplified
        ),
    ),
    Published(
        "UL-UNAS",  # github.com/Xiaobin-Rong/ul-unas
        {"mix": (1, 257, 1, 2), "conv_cache": (1, 5358), "tfa_cache": (1, 402), "inter_cache": (1, 1056)},
        (Preset(front_end={"stft": (512, 256, "hann"), "rate": 16000}),),
        (
            "c01acec2b279802f4df99d9470624c70b0b4f0d03ecbd77fbbbc0361216e49f5",  # as exported
            "f2e804d54d6a88f4f82f44d86c9f1cf646db2509bfca935cfbfc5fcd8cbfac3b",  # simplified
        ),
    ),
    Published(
        "the first stage of DTLN",  # github.com/breizhn/DTLN
        {"input_2": (1, 1, 257), "input_3": (1, 2, 128, 2)},
        (
            Preset(
                front_end={"stft": (512, 128, "rect", "mask"), "second_stage": "model_2.onnx", "rate": 16000}
            ),
        ),
        (
            "22b91cae3855e5a0620e66a917ca6c82c58db0e842c770f58d86751c5e8d4ae3",  # ONNX
            "91281a38e80fe9fd330e28eda7e16fe4e483ee5199a3e687a099939013c25de0",  # TFLite
        ),
        second_stages=(
            "e20c92f9233fccf29cddf86970d0d0161a03aebccc26d6f4d5639c4d5ec2e639",  # ONNX
            "7ae37ec802862d8a65b5cdabfbcbbe22caaf7cd39e79adf574d15837d1520830",  # TFLite
        ),
    ),
)
