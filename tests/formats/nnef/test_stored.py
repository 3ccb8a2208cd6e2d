"""The names in saved files stay as they were released, whatever the classes call things."""

import dataclasses

import pytest

from pulsejit.formats.nnef.stored import LAYOUTS, STORED_OPS
from pulsejit.graph.pointwise import FUNCTIONS

# What format 1 writes. Files hold these words, so nothing here may change.
RELEASED_OPS = {
    "conv": "strides dilations pads groups",
    "deconv": "strides dilations pads groups",
    "deconv_delay": "axis overlap",
    "delay": "axis delay overlap fill",
    "diag_gather": "offset width",
    "fft": "size inverse real",
    "map": "function",
    "overlap_add": "axis stride dilation",
    "pad": "axis before after mode value",
    "pool": "strides dilations pads kind kernel",
    "pulse_pad": "axis pulse delay length mode value",
    "range": "start count step",
    "reduce": "kind over",
    "slice": "axis start count step",
    "take": "axis",
    "turn": "",
    "window": "axis size stride dilation",
}
RELEASED_RECORDS = [
    "body carries scanned reverse",
    "axis pulse delay length",
    "slack exact reason",
    "symbol pulse inputs outputs finals horizons requirements lead smallest_pulse crops",
    "inputs outputs symbols properties schedule timings",
]
RELEASED_FUNCTIONS = (
    "add sub mul div floordiv mod fmod pow min max neg abs sign sqrt floor ceil round exp expm1 log log1p "
    "tanh sigmoid erf sin cos atan equal less less_equal isnan and or xor not where"
)


@pytest.mark.parametrize("kind", LAYOUTS, ids=lambda kind: kind.__name__)
def test_the_table_follows_each_class(kind):
    layout, fields = LAYOUTS[kind], {field.name: field for field in dataclasses.fields(kind)}
    assert sorted(layout.attributes.values()) == sorted(fields), "update formats/nnef/stored.py"
    for attribute in layout.added.values():
        assert fields[attribute].default is not dataclasses.MISSING, "earlier files lack it"


def test_every_stored_op_has_a_layout():
    assert set(STORED_OPS.values()) <= set(LAYOUTS)


def test_released_names_are_still_read():
    assert {name: " ".join(LAYOUTS[STORED_OPS[name]].always) for name in RELEASED_OPS} == RELEASED_OPS
    assert set(RELEASED_RECORDS) <= {" ".join(layout.always) for layout in LAYOUTS.values()}
    assert set(RELEASED_FUNCTIONS.split()) <= set(FUNCTIONS)
