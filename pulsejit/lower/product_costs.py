"""A product's cycles in each kind of arithmetic, estimated before it has a layout or a tile."""

from collections.abc import Iterable

from pulsejit.artifact.machine import Machine
from pulsejit.graph.op import FLOAT
from pulsejit.lower import costs
from pulsejit.lower.storage import narrowest
from pulsejit.passes.narrow.formats import Format
from pulsejit.passes.narrow.packed import Packing, native_packings
from pulsejit.passes.narrow.products import Product
from pulsejit.passes.narrow.whole_numbers import Fit, exact_fit

_MULTIPLY_ADD_CYCLES = {
    None: 1 / costs.MULTIPLY_ADDS_PER_CYCLE,
    Packing.INT16: costs.INT16_PRODUCT_CYCLES,
    Packing.INT8: costs.INT8_PRODUCT_CYCLES,
    Packing.UINT8: costs.INT8_PRODUCT_CYCLES,
    Packing.BFLOAT16: costs.BFLOAT16_PRODUCT_CYCLES,
}


class ProductCosts:
    """Per step, for the `products` of one graph."""

    def __init__(self, products: Iterable[Product], machine: Machine) -> None:
        self.machine, self.native = machine, native_packings(machine)
        self._all_bytes = sum(product.weights.nbytes for product in products)

    def exact(self, product: Product) -> float:
        """In the quicker of floats and, for whole numbers, words."""
        fit = self.quicker_fit(product)
        return self._exact(product, fit.packing if fit else None)

    def quicker_fit(self, product: Product) -> Fit | None:
        """How to compute a product of whole numbers in words, if that is quicker than in floats."""
        fit = exact_fit(product, self.native)
        return fit if fit and self._exact(product, fit.packing) < self._exact(product, None) else None

    def gains_by_24_bits(self, product: Product) -> bool:
        """Only in a model that the second cache cannot hold, and where the weights are not narrower already."""
        is_far = self._all_bytes in costs.INT24_MODEL_BYTES and self.machine.pointer_bytes == 8
        return is_far and self._cycles(product, 3, None) < (1 - costs.LEAST_SAVING_OF_PRODUCT) * self.exact(
            product
        )

    def rounded(self, product: Product, format: Format) -> float:
        packing = format.packing(self.native)
        is_scaled = packing not in (None, Packing.BFLOAT16)
        scaling = product.repeats * self._scaling(product) if is_scaled else 0
        return self._cycles(product, format.weight_bits // 8, packing) + scaling

    def _exact(self, product: Product, packing: Packing | None) -> float:
        """Weights are as narrow as their values allow."""
        storage = narrowest(product.weights.reshape(-1), self.machine)
        return self._cycles(product, (storage.dtype if storage else FLOAT).itemsize, packing)

    def _cycles(self, product: Product, weight_bytes: int, packing: Packing | None) -> float:
        width, terms = self.machine.width, packing.terms if packing else 1
        uses = product.results * product.depth / product.weights.size
        vectors = product.weights.size / terms / width  # of weights, as the multiply-adds take them
        computing, fetching = (
            vectors * uses * _MULTIPLY_ADD_CYCLES[packing],
            vectors * costs.FETCHING_CYCLES,
        )
        narrowing = weight_bytes * terms / FLOAT.itemsize
        if narrowing < 1 and costs.narrow_weights_pay(product.weights.nbytes // terms, uses):
            computing, fetching = max(computing, vectors * costs.WIDENING_CYCLES), fetching * narrowing
        if self._all_bytes <= costs.LEVEL_ONE_BYTES:
            fetching = 0
        elif product.weights.nbytes <= costs.NEAR_WEIGHTS_BYTES:
            fetching /= product.repeats
        cycles = max(computing, fetching) + costs.UNHIDDEN_SHARE * min(computing, fetching)
        return product.repeats * (cycles + (self._packing(product) if packing else 0))

    def _packing(self, product: Product) -> float:
        """The signal into words, and the sums back into floats."""
        each = product.source.size * costs.PACKING_CYCLES + product.results * costs.UNPACKING_CYCLES
        return costs.PACKING_WAIT_CYCLES + each / self.machine.width

    def _scaling(self, product: Product) -> float:
        """Finding the scale of each run of the signal, and applying it to that run's sums."""
        size, runs = product.source.size, product.depth // product.run
        each = size * costs.MEASURING_CYCLES + product.results * runs * costs.RUN_CYCLES
        return costs.SCALING_WAIT_CYCLES + each / self.machine.width + size / product.run * costs.SCALE_CYCLES
