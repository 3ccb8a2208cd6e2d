"""The last rewrite of a graph: each product gets the arithmetic that it will have on one processor."""

from pulsejit.artifact.machine import Machine
from pulsejit.compiler.pipeline import optimize
from pulsejit.graph import Graph, Wire
from pulsejit.lower.product_costs import ProductCosts
from pulsejit.passes.narrow.fixed_point import LEAST_SIGNAL, in_24_bits
from pulsejit.passes.narrow.formats import Rounder, Rounding, rounding_of
from pulsejit.passes.narrow.products import Product, products_of, rewrite_products
from pulsejit.passes.narrow.whole_numbers import exact_product
from pulsejit.passes.optimize.floors import floors_below


def ready_to_lower(pulsed: Graph, machine: Machine) -> Graph:
    """Formats hold only for the products that were measured, so a rounded graph is optimised alike for all machines."""
    rounding = rounding_of(pulsed)
    is_downloaded = machine.wasm  # so its weights must not grow
    is_plain = rounding.plain_convolutions if rounding.formats else is_downloaded
    return narrowed(optimize(pulsed, is_plain), machine, rounding)


def narrowed(optimized: Graph, machine: Machine, rounding: Rounding) -> Graph:
    """Products that `rounding` does not name stay exact, in integers where that is quicker."""
    formats, balances = rounding.formats, rounding.balances
    products = products_of(optimized)
    costs = ProductCosts(products.values(), machine)
    fits = {product: fit for product in products.values() if (fit := costs.quicker_fit(product))}
    candidates = [product for product in products.values() if costs.gains_by_24_bits(product)]
    faint = floors_below(optimized, LEAST_SIGNAL) if candidates else set()
    fixed = {p: weights for p in candidates if p.signal not in faint and (weights := in_24_bits(p))}
    rounder = Rounder(costs.native)

    def rewrite(product: Product, x: Wire) -> Wire | None:
        if product.name in formats:
            return rounder.product(product, x, formats[product.name], balances.get(product.name, ()))
        if product in fixed:
            return fixed[product].product(product, x)
        return exact_product(product, x, fits[product]) if product in fits else None

    return rewrite_products(optimized, products, rewrite) if formats or fits or fixed else optimized
