"""A graph that is spliced into another brings its start and its rate with it."""

import numpy as np
import pytest
from helpers.support import assert_law, streamed

from pulsejit import Graph, compile, load


def biased_sum(**options):
    """Sums three frames after a bias, so its first two outputs tell whether it has settled."""
    graph = Graph()
    graph.output("y", graph.conv(graph.input("x", (1, 1, "T")) + 1, np.ones((1, 1, 3)), pads=[(2, 0)]))
    return load(graph, **options)


@pytest.mark.parametrize(("settle", "wanted"), [(None, [1, 2, 3, 3]), (2, [3, 3, 3, 3])])
def test_a_called_graph_starts_after_its_own_silence(settle, wanted):
    outer, silence = Graph(), np.zeros((1, 1, 4), np.float32)
    outer.output("y", *outer.call(biased_sum(settle=settle), outer.input("x", (1, 1, "T"))))
    assert_law(outer.run(silence), [[[wanted]]])
    assert_law(streamed(compile(outer), [silence]), [[[wanted]]])


@pytest.mark.parametrize(("own", "stride", "wanted"), [(None, 1, 8000), (16000, 1, 16000), (None, 2, None)])
def test_a_graph_with_no_rate_takes_that_of_a_graph_that_hears_its_input(own, stride, wanted):
    outer = Graph()
    outer.rate = own
    x = outer.conv(outer.input("x", (1, 1, "T")), np.ones((1, 1, 1)), strides=stride)
    outer.call(biased_sum(rate=8000), x)
    assert outer.rate == wanted


def test_the_fields_are_among_the_properties():
    graph = biased_sum(rate=8000)
    graph.properties.update(settle=2, author="me")
    assert (graph.rate, graph.settle, graph.notes) == (8000, 2, {"author": "me"})
    del graph.properties["rate"]
    assert graph.rebuild().properties == {"settle": 2, "author": "me"}
