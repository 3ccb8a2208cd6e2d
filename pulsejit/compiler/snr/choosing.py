"""Choosing a format for each product, so that the step is quickest and every output keeps its budget."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pulsejit.artifact import cache
from pulsejit.artifact.machine import Machine, select
from pulsejit.compiler.build import build, require_numeric_pulse
from pulsejit.compiler.narrowing import narrowed
from pulsejit.compiler.pipeline import optimize
from pulsejit.compiler.snr import balancing, probing
from pulsejit.compiler.snr.budget import Budget
from pulsejit.compiler.snr.samples import Passage, passage_of, relative_errors
from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.lower import costs
from pulsejit.lower.product_costs import ProductCosts
from pulsejit.passes.narrow.formats import Format, Rounding, can_round, with_rounding
from pulsejit.passes.narrow.products import Product, products_of
from pulsejit.passes.optimize.toom_cook import use_toom_cook
from pulsejit.runtime.executable import Executable
from pulsejit.runtime.stream import Stream

# The sample is also tried 10 dB up, 40 dB down and 60 dB down. Each of those gains may spend this share of the budget.
_OTHER_LEVELS = {3.0: 1.0, 0.01: 1.0, 0.001: 1.8}
_SPENT = 0.7  # of the budget, on the sample itself; the rest is for signals that fare worse
_PROBING_CYCLES = 5e9  # of products in the exact program; a longer sample is probed only where it is loudest
_FEWEST_PROBED_STEPS = 12
_AIM = 0.9  # of what may be spent, so that a trial seldom misses by a hair
_WORTH_A_TRIAL, _WORTH_A_SEARCH = 1.03, 1.15  # the gains in speed that each must promise
_TRIALS, _MOST_TRIALS = 3, 8  # programs that are built and measured; the more, if none has kept the budget


class _Option(NamedTuple):
    saving: float  # in cycles
    errors: np.ndarray  # as shares of those allowed, for each output and passage


def rounded(pulsed: Graph, machine: Machine, budget: Budget, report: Callable[[str], object]) -> Graph:
    """The graph with its `Rounding`. That is cached by itself, so that lanes and profiles get the same one."""
    require_numeric_pulse(pulsed)
    key = cache.key("rounding", pulsed.fingerprint(), machine, budget.digest())
    if entry := cache.read(key):
        formats, *rest = entry[0]
        return with_rounding(pulsed, Rounding({name: Format(text) for name, text in formats.items()}, *rest))
    report("measuring errors on the sample")
    rounding = _quickest(_Measurer(pulsed, machine, budget))
    cache.write(key, rounding, {})
    return with_rounding(pulsed, rounding)


class _Measurer:
    """Runs variants of a step on the sample. Their arithmetic is that of `machine`, on the processor at hand."""

    def __init__(self, pulsed: Graph, machine: Machine, budget: Budget) -> None:
        self.pulsed, self.machine = pulsed, machine
        self.optimized = optimize(pulsed)
        exact = self.stream(narrowed(self.optimized, machine, Rounding({})))
        self.outputs = exact.program.outputs
        sample = passage_of(budget.sample, exact.program.artifact)
        self.passages = [sample, *map(sample.scaled, _OTHER_LEVELS)]
        self.exact = _outputs(self.passages, exact)
        if not any(x[np.isfinite(x)].any() for x in self.exact[: len(self.outputs)]):
            raise UsageError("the model gives nothing but silence for sample=; give a longer or a louder one")
        shares = np.repeat([_SPENT, *_OTHER_LEVELS.values()], len(self.outputs))
        self.allowed = shares * 10 ** (-budget.snr / 10)  # as `errors` gives them

    def stream(self, step: Graph) -> Stream:
        machine = self.machine if self.machine.local else select()
        return Stream(Executable(build(self.pulsed, machine, step=step)))

    def errors(self, step: Graph) -> np.ndarray:
        """The relative error of each output for each passage, with those of the sample itself first."""
        return relative_errors(_outputs(self.passages, self.stream(step)), self.exact)

    def shortened(self, steps: int) -> Sequence[Passage]:
        """The passages, with about that many steps of output each. A final output needs all of them."""
        if any(port.final for port in self.outputs):
            return self.passages
        delay = max((port.delay // port.frames for port in self.outputs if port.frames), default=0)
        return [passage.loudest(delay + steps) for passage in self.passages]


class _Choice(NamedTuple):
    cycles: float  # of all products
    rounding: Rounding


def _quickest(measurer: _Measurer) -> Rounding:
    """Toom-Cook magnifies the error of rounding, so plain convolutions may afford more of it, and end up quicker."""
    usual = _Search(measurer, measurer.optimized)
    if use_toom_cook(measurer.pulsed) is measurer.pulsed:
        return usual.best().rounding
    plain = _Search(measurer, optimize(measurer.pulsed, True)).best()
    if usual.fewest_cycles * _WORTH_A_SEARCH < plain.cycles or usual.total_cycles <= plain.cycles:
        other = usual.best()
        if other.cycles <= plain.cycles:
            return other.rounding
    return plain.rounding._replace(plain_convolutions=True)


class _Search:
    """For the formats of one optimised graph."""

    def __init__(self, measurer: _Measurer, optimized: Graph) -> None:
        self.measurer, self.optimized, self.products = measurer, optimized, products_of(optimized)
        self.costs = ProductCosts(self.products.values(), measurer.machine)
        self.cycles = {product: self.costs.exact(product) for product in self.products.values()}
        self.total_cycles = sum(self.cycles.values())
        self.savings = {p: found for p in self.cycles if can_round(p) and (found := self._savings(p))}

    @property
    def fewest_cycles(self) -> float:
        """With 16 bits in every weight, which is about as far as a usual budget goes."""
        savings = ([s for f, s in each.items() if f.weight_bits == 16] for each in self.savings.values())
        return self.total_cycles - sum(max(each, default=0) for each in savings)

    def best(self) -> _Choice:
        """Each trial corrects the allowance by how far off the foretold error was."""
        measurer, options, allowance = self.measurer, self._options(), _AIM
        balances = self._balanced(options)
        best = _Choice(self.total_cycles, Rounding({}, math.inf))
        for trial in range(_MOST_TRIALS):
            chosen = _fitting(options, allowance, self._worthwhile)
            taken = [options[product][format] for product, format in chosen.items()]
            cycles = self.total_cycles - sum(option.saving for option in taken)
            is_enough = trial >= _TRIALS or cycles * _WORTH_A_TRIAL > best.cycles
            if not chosen or (best.rounding.formats and is_enough):
                break
            formats = {product.name: format for product, format in chosen.items()}
            used = {name: balances[name] for name in balances if formats.get(name) == Format.INT16_PRODUCTS}
            rounding = Rounding(formats, balances=used)
            errors = measurer.errors(narrowed(self.optimized, measurer.machine, rounding))
            spent = (errors / measurer.allowed).max()
            if spent <= 1:
                best = _Choice(
                    cycles, rounding._replace(snr=_decibels(errors[: len(measurer.outputs)].max()))
                )
            foretold = np.sum([option.errors for option in taken], 0).max()
            allowance = foretold * _AIM / spent if spent else math.inf
        return best

    def _balanced(self, options: dict[Product, dict[Format, _Option]]) -> dict[str, Sequence[float]]:
        """If some int16 products do not fit, balance them all, and lower the errors of their `options` to suit."""
        able = {product.name: each for product, each in options.items() if Format.INT16_PRODUCTS in each}
        if able.keys() <= {product.name for product in _fitting(options, _AIM, self._worthwhile)}:
            return {}
        graph, metered = balancing.with_meters(self.optimized, able)
        stream, readings = self.measurer.stream(graph), []
        for passage in self.measurer.shortened(self._steps_for(len(self.measurer.passages))):
            passage.through(stream)
            readings.append([meter.copy() for meter in stream.outputs[len(self.measurer.outputs) :]])
        balances: dict[str, Sequence[float]] = {}
        for product, energies in zip(metered, zip(*readings)):
            if balance := balancing.balance_of(product, energies):
                saving, errors = able[product.name][Format.INT16_PRODUCTS]
                able[product.name][Format.INT16_PRODUCTS] = _Option(saving, errors / balance.gain)
                balances[product.name] = balance.factors
        return balances

    def _steps_for(self, runs: int) -> int:
        return max(int(_PROBING_CYCLES / runs / self.total_cycles), _FEWEST_PROBED_STEPS)

    def _worthwhile(self, product: Product) -> float:
        """The fewest cycles that a change of format must save. Error that is left unspent is a margin."""
        of_product = costs.LEAST_SAVING_OF_PRODUCT * self.cycles[product]
        return max(of_product, costs.LEAST_SAVING_OF_STEP * self.total_cycles)

    def _savings(self, product: Product) -> dict[Format, float]:
        """Of the formats that the machine has, and that are worthwhile."""
        native = [format for format in Format if format.is_native(self.costs.native)]
        savings = {format: self.cycles[product] - self.costs.rounded(product, format) for format in native}
        return {format: saving for format, saving in savings.items() if saving >= self._worthwhile(product)}

    def _options(self) -> dict[Product, dict[Format, _Option]]:
        savings, measurer = self.savings, self.measurer
        if not savings:
            return {}
        packings = {p: {f: f.packing(self.costs.native) for f in savings[p]} for p in savings}
        packed = {product for product in savings if any(packings[product].values())}
        stream = measurer.stream(probing.with_probes(self.optimized, self.products, [*savings], packed))
        runs = (len(savings) + len(packed)) * len(measurer.passages)
        gains, passages = stream.inputs[-1], measurer.shortened(self._steps_for(runs))
        exact = _outputs(passages, stream)

        def errors_from(place: tuple[int, int], gain: float) -> np.ndarray:
            gains[...], gains[place] = 0, gain
            return relative_errors(_outputs(passages, stream), exact) / gain**2

        options = {}
        for number, product in enumerate(savings):
            weights = errors_from((number, 0), probing.WEIGHTS_GAIN)
            signal = (
                errors_from((number, 1), probing.SIGNAL_GAIN) if product in packed else np.zeros(len(exact))
            )
            if np.isfinite(weights + signal).all():
                errors = probing.Sensitivity(weights, signal).errors(product, packings[product])
                options[product] = {
                    f: _Option(savings[product][f], errors[f] / measurer.allowed) for f in errors
                }
        return options


def _outputs(passages: Sequence[Passage], stream: Stream) -> list[np.ndarray]:
    return [output for passage in passages for output in passage.through(stream)]


def _decibels(relative_error: float) -> float:
    return -10 * math.log10(relative_error) if relative_error else math.inf


def _fitting(
    options: dict[Product, dict[Format, _Option]], allowance: float, worthwhile: Callable[[Product], float]
) -> dict[Product, Format]:
    """Again and again, change the format that saves most for its error, while no output's passes `allowance`."""
    chosen: dict[Product, Format] = {}
    spent = np.zeros(1)

    def change(product: Product, format: Format) -> _Option:
        new = options[product][format]
        if product not in chosen:
            return new
        old = options[product][chosen[product]]
        return _Option(new.saving - old.saving, new.errors - old.errors)

    while True:
        changes = {(p, f): change(p, f) for p in options for f in options[p]}
        prices = {
            key: errors.max() / saving
            for key, (saving, errors) in changes.items()
            if saving >= worthwhile(key[0]) and (spent + errors).max() <= allowance
        }
        if not prices:
            return chosen
        product, format = min(prices, key=prices.__getitem__)
        chosen[product], spent = format, spent + changes[product, format].errors
