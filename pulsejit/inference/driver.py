"""From a model and the options given for it, to all the options that it needs."""

from collections.abc import Callable, Mapping

from pulsejit.errors import ModelError, UsageError
from pulsejit.formats import port_names
from pulsejit.formats.outline import Outline
from pulsejit.graph import Fact, Graph, dims
from pulsejit.inference.options import Options, merged, spelled_both_ways
from pulsejit.inference.stacked_states import unstacked_outputs
from pulsejit.inference.states import pair_states
from pulsejit.inference.symbols import Symbols


def inferred(
    outline: Outline, read: Callable[[Options], Graph], given: Options, symbol: str | None, pulse: int | None
) -> Options:
    """`given`, with `dims`, `shapes`, `state` and `outputs`. `read` gives the model's graph under some options."""
    inputs = _open_inputs(outline, read, given)
    symbols = Symbols(inputs, lambda options: read(_completed(given, options)))
    if symbol is not None and symbols.all and symbol not in symbols.all:
        read(given).time_symbol(symbol)  # raises, and lists the symbols
    bookkeeping = [*given.get("counters", ()), *given.get("masks", ())]
    certain = {name: output for name, output in outline.variables.items() if name in inputs}
    # What is known of the states before the model is read, which may not be possible until its symbols are bound.
    known = {**certain, **given.get("state", _named_states(inputs, outline))}
    known = {name: output for name, output in known.items() if name in inputs}

    def is_calls() -> bool:
        if any(known.values()) or "axes" in given:
            return True
        if "state" in given or len(inputs) < 2 or symbols.has_open_signal():
            return False
        graph = symbols.attempt(symbols.reading([]))
        return graph is not None and bool(pair_states(graph, certain, bookkeeping).sure)

    symbol = symbol or _symbol_on_axes(inputs, given.get("axes", {}))
    if symbol is None and len(symbols.all) == 1 and (pulse or 1) > 1 and not is_calls():
        symbol = symbols.all[0]  # only a time axis has a pulse, whatever its name
    time = symbols.time([*known, *bookkeeping], symbol, is_calls)
    options = _completed(given, symbols.reading(time))
    try:
        graph = read(options)
    except ModelError as error:
        symbols.require_no_open_cache(known, time, None)
        _add_assumptions(error, options, given, has_state=bool(known))
        raise
    symbols.require_no_open_cache(known, time, graph)

    state = (
        {**certain, **given["state"]}
        if "state" in given
        else pair_states(graph, certain, bookkeeping).decided()
    )
    outputs = unstacked_outputs(graph, state)
    if outputs != [*graph.outputs] and not given.keys() & {"state", "outputs"}:
        unstacked = read({**options, "outputs": outputs})
        pairing = pair_states(unstacked, certain, bookkeeping)
        if {*outputs} - graph.outputs.keys() <= {*pairing.sure.values()}:
            graph, state, options["outputs"] = unstacked, pairing.decided(), outputs
    if state != known:
        symbols.require_no_open_cache({name: state[name] for name in inputs if name in state}, time, graph)
    if state or not time:
        options["state"] = state
    if time:
        _require_frames_out(graph, state)
    return options


def _completed(given: Options, found: Options) -> Options:
    """The shapes that were found already hold those that were given."""
    options = merged(found, given)
    return {**options, "shapes": {**options["shapes"], **found["shapes"]}} if "shapes" in found else options


def _open_inputs(outline: Outline, read: Callable[[Options], Graph], given: Options) -> dict[str, Fact]:
    """The inputs as the given options leave them. Some models cannot be read until their symbols are bound."""
    shapes, bound = given.get("shapes", {}), given.get("dims", {})
    if "inputs" not in given and "outputs" not in given and shapes.keys() <= outline.inputs.keys():
        try:
            facts = {}
            for name, declared in outline.inputs.items():
                if name not in given.get("constants", {}):
                    shape = shapes.get(name, declared.shape)
                    facts[name] = Fact(
                        declared.dtype, tuple(dims.substitute(dims.dim(d), bound) for d in shape)
                    )
            return facts
        except (ModelError, TypeError):  # a shape is malformed or missing, which the reader explains
            pass
    return {name: wire.fact for name, wire in read(given).inputs.items()}


def _named_states(inputs: Mapping[str, Fact], outline: Outline) -> dict[str, str]:
    """The inputs that are states by their names alone, each with its output's name, or "" if that is not as plain."""
    namesakes, found = port_names.namesakes(inputs, outline.outputs), {}
    first = next(iter(inputs), "")
    for name, fact in inputs.items():
        own = dims.symbols(*fact.shape)
        if name in namesakes and namesakes[name].says_state:
            if name != first or not (port_names.is_signal(name) or any(map(port_names.is_time, own))):
                found[name] = namesakes[name].output
        elif port_names.is_memory(name) and name != first and len(outline.outputs) > 1:
            # One that is as long as the signal is a second signal, as a transformer's "hidden_states" is.
            shared = own & dims.symbols(*inputs[first].shape)
            if all(map(port_names.is_batch, shared)):
                found[name] = ""
    return found if len(found) < len(inputs) else {}


def _symbol_on_axes(inputs: Mapping[str, Fact], axes: Mapping[str, int]) -> str | None:
    shapes = [(inputs[name].shape, axis) for name, axis in axes.items() if name in inputs]
    return min(
        dims.symbols(*(shape[axis] for shape, axis in shapes if -len(shape) <= axis < len(shape))),
        default=None,
    )


def _add_assumptions(error: ModelError, options: Options, given: Options, has_state: bool) -> None:
    """They may be why the model cannot be read, unless it has an op that never can."""
    notes = []
    if options.get("dims") != given.get("dims"):
        notes.append(f"This was assumed:\n{spelled_both_ways({'dims': options['dims']})}")
    if has_state:
        notes.append(
            "If a call or a cache has a fixed length that the file leaves open, give it with shapes="
        )
    if "unsupported op" not in str(error):
        error.args = ("\n".join([str(error), *notes]),)


def _require_frames_out(graph: Graph, state: Mapping[str, str]) -> None:
    """A model that sums each call up in one value would sum up the whole signal, which is not how it is used."""
    results = [wire for name, wire in graph.outputs.items() if name not in state.values()]
    if state and all(wire.fact.concrete for wire in results):
        ports = ", ".join(
            f"{name}: {wire.fact}" for name, wire in graph.inputs.items() if not wire.fact.concrete
        )
        raise UsageError(
            f"the model has state and gives one result a call, but does not show how long a call is ({ports}). "
            "Give that with shapes=, and any old frames that a call starts with by axes= and context=. "
            "For one result at the end of the whole signal, give state={} (--state none)"
        )
