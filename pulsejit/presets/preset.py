"""The options that a model's authors use, and how they yield to a user's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pulsejit.inference.options import Options, merged


@dataclass(frozen=True)
class Preset:
    always: Options = field(default_factory=dict)  # true however the model is called, as its rate is
    call: Options = field(default_factory=dict)  # the shapes of one call, and what follows from them
    framing: Options = field(default_factory=dict)  # how a signal is cut into such calls
    front_end: Options = field(default_factory=dict)  # `stft`, `second_stage`, and the `rate` of the audio

    def conflicts(self, given: Options) -> int:
        """How many of the values in `given` differ from the preset's."""
        return _conflicts(self.always, given) + _conflicts(self.call, given)

    def under(self, given: Options) -> Options:
        """`given`, with as much of the preset as it leaves room for."""
        if "inputs" in given or "outputs" in given:  # a part of the model is another model
            return given
        options = dict(self.always)
        if "stft" in given and "rate" in self.front_end:
            options["rate"] = self.front_end["rate"]
        elif given.get("front_end"):
            options |= self.front_end
        resized = _conflicts(self.call, given) or any(size != 1 for size in given.get("dims", {}).values())
        if not resized:
            options = merged(options, self.call)
            one_call_a_step = "state" in given and not given.keys() & {"axes", "context", "advance"}
            if "context" in given or "advance" in given:
                options |= {name: value for name, value in self.framing.items() if name == "axes"}
            elif not one_call_a_step:
                options |= self.framing
        return merged(options, given)


def _conflicts(preset: Mapping[str, object], given: Mapping[str, object]) -> int:
    count = 0
    for name in preset.keys() & given.keys():
        ours, theirs = preset[name], given[name]
        if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
            count += _conflicts(ours, theirs)
        else:
            count += not np.array_equal(np.asarray(ours, object).ravel(), np.asarray(theirs, object).ravel())
    return count
