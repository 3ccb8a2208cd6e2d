"""Programs whose formats are given, and not chosen by measuring."""

import numpy as np

import pulsejit
from pulsejit.compiler import pipeline
from pulsejit.passes.narrow.formats import Rounding, with_rounding
from pulsejit.passes.narrow.products import products_of


def forced(graph, format, pulse=None, wanted=lambda product: True, plain=True, **options):
    """`graph` compiled with every `wanted` product in one format, and no Toom-Cook if `plain`."""
    pulsed = pipeline.pulsed(graph, pulse, None)
    products = products_of(pipeline.optimize(pulsed, plain)).values()
    formats = {product.name: format for product in products if wanted(product)}
    return pulsejit.compile(with_rounding(pulsed, Rounding(formats, None, plain)), **options)


def decibels(actual, expected):
    """How far the error is below the expected signal."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum()))
