"""Every pass over a graph, in the order in which they run.

    whole-signal graph -> TO_STREAMABLE -> pulsify -> TO_OPTIMIZED -> a graph ready to lower

Each pass gives a graph that computes the same as the one that it took. `declutter` runs often, because passes
match on plain forms, and each leaves clutter for the next.
"""

from collections.abc import Callable, Sequence

from pulsejit.errors import UsageError
from pulsejit.graph import Graph
from pulsejit.graph.centring import centre_exactly
from pulsejit.graph.composite import FFT, CumSum, DiagGather, Softmax
from pulsejit.graph.composite.noise import Noise
from pulsejit.graph.dims import Dim
from pulsejit.graph.pulsed import Delay, PulsePad
from pulsejit.graph.running_means import widen_running_means
from pulsejit.passes.narrow.zero_points import shift_weights_into_int8
from pulsejit.passes.optimize.caches import use_histories
from pulsejit.passes.optimize.cheaper import use_cheaper_forms
from pulsejit.passes.optimize.floors import keep_floors
from pulsejit.passes.optimize.fourier import use_ffts
from pulsejit.passes.optimize.long_kernels import convolve_by_fft
from pulsejit.passes.optimize.partial_sums import keep_partial_sums
from pulsejit.passes.optimize.stacked_scans import stack_scans
from pulsejit.passes.optimize.toom_cook import use_toom_cook
from pulsejit.passes.rewriting import checked
from pulsejit.passes.simplify.declutter import declutter
from pulsejit.passes.simplify.expand import expand
from pulsejit.passes.simplify.scatters import refuse_irregular_scatters
from pulsejit.passes.streamable.attention import blockify
from pulsejit.passes.streamable.from_the_end import cancel_flips, join_remainders
from pulsejit.passes.streamable.interleaving import interleave
from pulsejit.passes.streamable.length_masks import read_length_masks
from pulsejit.passes.streamable.long_signals import assume_long_signal
from pulsejit.passes.streamable.pooling import pool_in_one_pass
from pulsejit.passes.streamable.precision import widen_positions
from pulsejit.passes.streamable.time_major import merge_time_first
from pulsejit.pulsify import pulsify

Pass = Callable[[Graph], Graph]


def expand_layers(graph: Graph) -> Graph:
    """Leaves whole the ops by which attention is recognised, and noise, whose floats need no widening."""
    return expand(graph, keep=(Softmax, DiagGather, CumSum, FFT, Noise))


def expand_all_but_ffts(graph: Graph) -> Graph:
    """An FFT stays one node until it is pulsed, which keeps the graph small."""
    return expand(graph, keep=(FFT,))


def expand_all_but_histories(graph: Graph) -> Graph:
    """Leaves whole the ops that lowering has kernels for."""
    return expand(graph, keep=(Delay, PulsePad))


def blockify_attention(graph: Graph) -> Graph:
    return blockify(graph, graph.time_symbol())


def pool_time_in_one_pass(graph: Graph) -> Graph:
    return pool_in_one_pass(graph, graph.time_symbol())


# After these, a graph has only primitives, and no wire has more than one time axis.
TO_STREAMABLE: tuple[Pass, ...] = (
    Graph.settled,
    declutter,
    use_ffts,  # needs convolutions whole, with their weights folded
    refuse_irregular_scatters,
    expand_layers,
    declutter,
    interleave,
    declutter,
    merge_time_first,
    blockify_attention,
    read_length_masks,
    widen_running_means,
    widen_positions,
    expand_all_but_ffts,
    declutter,
    assume_long_signal,
    cancel_flips,
    join_remainders,
    declutter,
    pool_time_in_one_pass,
    declutter,
)

# These make a graph faster, and keep its results right at the extremes of floating point.
TO_OPTIMIZED: tuple[Pass, ...] = (
    declutter,
    use_ffts,
    convolve_by_fft,
    keep_partial_sums,
    use_toom_cook,
    expand_all_but_histories,
    declutter,
    use_histories,
    declutter,
    centre_exactly,
    keep_floors,
    use_cheaper_forms,
    stack_scans,
    shift_weights_into_int8,
    declutter,
)


def _run(passes: Sequence[Pass], graph: Graph) -> Graph:
    """Checks the graph each time that it is decluttered, and blames the passes since the last check."""
    unchecked: list[str] = []  # the passes that have changed the graph
    is_plain = False
    for run_pass in passes:
        if run_pass is not declutter:
            result = run_pass(graph)
            if result is not graph:
                graph, is_plain = result, False
                unchecked.append(run_pass.__name__)
        elif not is_plain:
            graph, is_plain = checked(declutter(graph), ", ".join([*unchecked, "declutter"])), True
            unchecked.clear()
    return graph


def streamable(graph: Graph, symbol: str | None = None) -> Graph:
    """An equal whole-signal graph in the form that `pulsify` takes. Time must be its only symbol."""
    graph.time_symbol(symbol)
    return _run(TO_STREAMABLE, graph)


def pulsify_whole_signal(graph: Graph, pulse: Dim | str | None = None, symbol: str | None = None) -> Graph:
    """The graph of one step. `pulse` may be symbolic."""
    if graph.schedule:
        raise UsageError("the graph is already pulsed")
    return pulsify(streamable(graph, symbol), pulse, graph.settle)


def pulsed(graph: Graph, pulse: int | None, symbol: str | None, prepared: Graph | None = None) -> Graph:
    """The graph of one step, also for a model that arrives already pulsed. `prepared` is what `streamable` gave."""
    if graph.schedule is None:
        return pulsify(prepared or streamable(graph, symbol), pulse, graph.settle)
    if pulse not in (None, graph.schedule.pulse):
        remedy = (
            "leave pulse= out" if any(graph.schedule.inputs) else "give axes= to run several calls a step"
        )
        raise UsageError(f"the model's pulse is fixed at {graph.schedule.pulse}, not {pulse}; {remedy}")
    return graph


def optimize(graph: Graph, plain_convolutions: bool = False) -> Graph:
    """An equal graph of primitives alone, ready to lower. `plain_convolutions` leaves out Toom-Cook."""
    graph = _run([each for each in TO_OPTIMIZED if not (plain_convolutions and each is use_toom_cook)], graph)
    graph.properties["stage"] = "optimized"
    return graph
