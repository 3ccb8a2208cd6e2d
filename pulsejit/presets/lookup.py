"""Finding a model's preset."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pulsejit.errors import UsageError
from pulsejit.formats.outline import Outline
from pulsejit.inference.options import Options, spelled_both_ways
from pulsejit.presets.metadata import from_metadata
from pulsejit.presets.preset import Preset
from pulsejit.presets.published import PUBLISHED, Published

Neighbours = Callable[[], Mapping[str | None, str]]  # the names of the files beside a model, by their digests


def preset_for(digest: str | None, outline: Outline, given: Options, neighbours: Neighbours) -> Preset:
    """That of the published file with this content, or else what the metadata says."""
    wants_front_end = given.get("front_end") and not given.keys() & {
        "stft",
        "second_stage",
        "inputs",
        "outputs",
    }
    for published in PUBLISHED:
        if digest in published.second_stages and wants_front_end and "axes" not in given:
            raise UsageError(f"this file follows {published.name}; name that file, and keep the two together")
        if digest in published.digests:
            preset = min(published.presets, key=lambda preset: preset.conflicts(given))
            if published.second_stages and wants_front_end:
                second = _second_stage(published, neighbours())
                return replace(preset, front_end={**preset.front_end, "second_stage": second})
            return preset
    return from_metadata(outline)


def _second_stage(published: Published, files: Mapping[str | None, str]) -> str:
    for digest in published.second_stages:
        if digest in files:
            return files[digest]
    options = {
        name: value for name, value in published.presets[0].front_end.items() if name != "second_stage"
    }
    raise UsageError(
        f"this is {published.name}, but its second stage is not in the same folder. Put it there, or run the "
        f"first stage alone with\n{spelled_both_ways(options)}"
    )


def offer(digest: str | None, outline: Outline) -> str | None:
    """For a file that has the ports of a published one, but other content: the options that may suit it."""
    if any(digest in published.digests for published in PUBLISHED):
        return None
    for published in PUBLISHED:
        if _has_ports(outline, published):
            preset = published.presets[0]
            options = preset.under({}) | preset.front_end
            return (
                f"Its inputs are those of {published.name}, but it is not the published file. "
                f"If it is used in the same way, give\n{spelled_both_ways(options)}"
            )
    return None


def _has_ports(outline: Outline, published: Published) -> bool:
    if outline.inputs.keys() != published.inputs.keys():
        return False
    for name, wanted in published.inputs.items():
        shape = outline.inputs[name].shape or ()
        differs = (isinstance(have, int) and want not in (None, have) for have, want in zip(shape, wanted))
        if len(shape) != len(wanted) or any(differs):
            return False
    return True
