"""The last rewrite of a graph: each product gets the arithmetic that it will have on one processor."""

from collections.abc import Mapping

from pulsejit.artifact.machine import Machine
from pulsejit.graph import Graph, Wire
from pulsejit.lower.product_costs import ProductCosts
from pulsejit.passes.narrow.formats import Format, Rounder, rounding_of
from pulsejit.passes.narrow.products import Product, products_of, rewrite_products
from pulsejit.passes.narrow.whole_numbers import exact_product


def narrowed(optimized: Graph, machine: Machine, formats: Mapping[str, Format] | None = None) -> Graph:
    """`formats` names the products to round, by default as the graph's `Rounding` does.

    The others stay exact, in integers where that is quicker.
    """
    chosen = rounding_of(optimized).formats if formats is None else formats
    products = products_of(optimized)
    costs = ProductCosts(products.values(), machine)
    fits = {product: fit for product in products.values() if (fit := costs.quicker_fit(product))}
    rounder = Rounder(costs.native)

    def rewrite(product: Product, x: Wire) -> Wire | None:
        if product.name in chosen:
            return rounder.product(product, x, chosen[product.name])
        return exact_product(product, x, fits[product]) if product in fits else None

    return rewrite_products(optimized, products, rewrite) if chosen or fits else optimized
