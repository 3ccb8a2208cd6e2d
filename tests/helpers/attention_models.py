"""Small attention models. Each function takes an `Attention` and returns the model's output."""

import numpy as np

from pulsejit import Graph
from pulsejit.graph import dims
from pulsejit.graph.composite import DiagGather, Softmax

T = dims.symbol("T")
HEADS, DEPTH = 2, 4
FLOAT = np.float32


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(FLOAT)


class Attention(Graph):
    """A graph with queries, keys and values of [head, T, depth], and positions i and j."""

    @classmethod
    def of(cls, output):
        self = cls()
        self.q, self.k, self.v = (self.input(name, (HEADS, "T", DEPTH)) for name in "qkv")
        self.i, self.j = self.unsqueeze(self.range(0, T), 1), self.unsqueeze(self.range(0, T), 0)
        with self.named("attention"):
            self.scores = self.einsum("hid,hjd->hij", self.q, self.k)
            self.output("y", output(self))
        return self

    def near(self, past=3, future=0):
        return (self.i - self.j <= past) & (self.j - self.i <= future)

    def chunked(self, size=4, past=1):
        lag = self.i // size - self.j // size
        return (lag >= 0) & (lag <= past)

    def weigh(self, scores):
        return self.add(Softmax(scores.rank - 1), scores)

    def mix(self, weights):
        return self.einsum("hij,hjd->hid", weights, self.v)

    def attend(self, mask, bias=0.0, fill=-np.inf):
        return self.mix(self.weigh(self.where(mask, self.scores + bias, fill)))

    def real(self, x):
        return self.cast(x, FLOAT)

    def corner(self, table):
        return self.slice(self.slice(self.const(table), 0, 0, T), 1, 0, T)

    def sinusoids(self, start, count, step=-1):
        return self.map("sin", self.unsqueeze(self.real(self.range(start, count, step)), 1) * weights(DEPTH))

    def by_offset(self, table=None):
        """The queries against a table of offsets, by default from T - 1 down to 1 - T."""
        return self.einsum("hid,rd->hir", self.q, table or self.sinusoids(T - 1, 2 * T - 1))

    def skewed(self, x):
        width = x.shape[2]
        x = self.reshape(self.pad(x, 2, 1, 0), (HEADS, width + 1, T))
        return self.slice(self.reshape(self.slice(x, 1, 1, width), (HEADS, T, width)), 2, 0, T)


def table_of(mask, size=40):
    return mask(np.arange(size)[:, None], np.arange(size))


def manual_softmax(g, mask):
    scores = g.scores + g.where(mask, g.const(0.0), -1e9)
    raised = g.map("exp", scores - g.reduce("max", scores, [2]))
    return g.mix(raised / g.reduce("sum", raised, [2]))


def guarded(g):
    weights = g.weigh(g.where(g.near() & (g.j < g.i), g.scores, -np.inf))
    return g.mix(g.where(g.map("isnan", weights), 0, weights))


def key_mask(g):
    return g.near() & (g.transpose(g.slice(g.k, 2, 0, 1), (0, 2, 1)) > 0)


def masked_twice(g):
    mask = key_mask(g)
    return g.mix(g.where(mask, g.weigh(g.where(mask, g.scores, -1e4)), 0))


def regrouped(g):
    scores = g.broadcast(g.unsqueeze(g.scores, 1), (HEADS, 2, T, T))
    scores = g.concat([g.reshape(scores, (2 * HEADS, T, T)), g.with_rank(g.real(g.i - g.j), 3)], 0)
    return g.mix(g.slice(g.weigh(g.where(g.chunked(), scores, -np.inf)), 0, 3, HEADS))


def two_layers(g):
    mask = g.near(2, 1)
    g.v = g.attend(mask)
    g.scores = g.einsum("hid,hjd->hij", g.v, g.k) + g.scores
    return g.attend(mask)


def memory(g):
    k, v = (g.pad(x, 1, 3, 0, value=0.5) for x in (g.k, g.v))
    ahead = g.unsqueeze(g.range(0, T + 3), 0) - g.i
    scores = g.where((ahead >= 0) & (ahead <= 3), g.einsum("hid,hjd->hij", g.q, k), -1e4)
    return g.einsum("hij,hjd->hid", g.weigh(scores), v)


def sliced_mask(g):
    """A mask that was made for twice the frame rate."""
    at = g.range(0, 2 * T)
    back = g.unsqueeze(at, 1) - at
    mask = (back >= 0) & ((back < 4) | (g.unsqueeze(at, 1) < 9))
    return g.attend(g.slice(g.slice(mask, 0, 1, T, 2), 1, 0, T, 2))


def shifted_scores(g, rows, columns):
    """Scores moved by slices and pads before they are masked, so that the band lies elsewhere in them."""
    moved = g.pad(g.pad(g.scores, 1, rows, -rows, value=0.5), 2, columns, -columns, value=0.25)
    return g.mix(moved * g.real(g.near(2, 1)))


def shaw(g):
    table = g.gather(weights(5, DEPTH), g.clip(g.j - g.i, -2, 2) + 2, 0)
    mixed = g.weigh(g.where(g.near(4, 1), g.scores + g.einsum("hid,ijd->hij", g.q, table), -np.inf))
    return g.mix(mixed) + g.einsum("hij,ijd->hid", mixed, table)


def buckets(g):
    far = g.cast(g.map("log", g.real(g.map("abs", g.i - g.j)) + 1) * 2, np.int64)
    return g.attend(g.near(9), g.gather(weights(HEADS, 5), g.map("min", far, 4), 1))


def flat_skew(g):
    flat = g.pad(g.merge_axes(g.pad(g.by_offset(), 2, 0, 1), 1), 1, 0, T - 1)
    return g.attend(
        g.chunked(), g.slice(g.slice(g.split_axis(flat, 1, T + 1, 2 * T - 1), 1, 0, T), 2, T - 1, T)
    )


def two_sided_table(g):
    table = g.concat([g.flip(g.sinusoids(0, T, 1), 0), g.sinusoids(-1, T - 1)], 0)
    return g.attend(g.near(3, 2), g.skewed(g.by_offset(table)))


def stored_table(g):
    table = g.slice(g.const(weights(79, DEPTH)), 0, 40 - T, 2 * T - 1)
    return g.attend(g.chunked(), g.skewed(g.by_offset(table)))


def cosine(g):
    norms = g.map("sqrt", g.transpose(g.reduce("sum", g.k * g.k, [2]), (0, 2, 1)))
    return g.mix(g.scores / norms * g.real(g.near(2, 2)))


# name: (model, rows per block, frames of look-ahead from a block's first row)
STREAMABLE = {
    "sliding": (lambda g: g.attend(g.near()), 1, 0),
    "look_ahead": (lambda g: g.attend(g.near(2, 3), fill=-1e4), 1, 3),
    "only_itself": (lambda g: g.attend(g.near(0, 0)), 1, 0),
    "mildest_fill": (lambda g: g.attend(g.chunked(), fill=-1000), 4, 3),
    "mildest_addend": (lambda g: g.mix(g.weigh(g.scores + g.real(~g.near()) * -1000)), 1, 0),
    "triangular": (lambda g: g.mix(g.scores * g.real(g.map("max", 3 - g.map("abs", g.i - g.j), 0))), 1, 2),
    "sliced_mask": (sliced_mask, 1, 0),
    "chosen_distance": (lambda g: g.attend(g.where(g.i < g.j, 3 * (g.j - g.i), g.i - g.j) < 5), 1, 1),
    "counted_from_the_end": (
        lambda g: g.attend(g.map("abs", (g.dim_value(T) - g.i) - (g.dim_value(T) - g.j)) < 2),
        1,
        1,
    ),
    "dilated": (lambda g: g.attend(g.near(8) & g.map("equal", (g.i - g.j) % 2, 0)), 1, 0),
    "block_diagonal": (lambda g: g.attend(g.map("equal", g.i / 3, g.j / 3)), 3, 2),
    "chunked": (lambda g: g.attend(g.chunked()), 4, 3),
    "causal_chunks": (lambda g: g.attend(g.chunked() & (g.j <= g.i)), 1, 0),
    "shifted_chunks": (lambda g: g.attend(g.map("equal", (g.i + 1) // 4, (g.j + 1) // 4)), 1, 3),
    "clamped_chunks": (
        lambda g: g.attend((g.j >= g.map("max", (g.i / 4 - 2) * 4, 0)) & (g.j < (g.i / 4 + 1) * 4)),
        4,
        3,
    ),
    "clamped_to_length": (
        lambda g: g.attend((g.j >= g.i - 5) & (g.j < g.clip(g.i + 3, 0, g.dim_value(T))), fill=-1e4),
        1,
        2,
    ),
    "float_chunks": (
        lambda g: g.attend(g.map("equal", *(g.map("floor", g.real(x) / 3) for x in (g.i, g.j)))),
        3,
        2,
    ),
    "truncated_chunks": (
        lambda g: g.attend(g.map("equal", *(g.map("abs", x) // 3 * g.map("sign", x) for x in (g.i, g.j)))),
        3,
        2,
    ),
    "window_per_head": (lambda g: g.attend(g.map("abs", g.i - g.j) <= np.array([[[1]], [[2]]])), 1, 2),
    "inside_length": (lambda g: g.attend(g.near() & (g.j < g.dim_value(T)), fill=-1e4), 1, 0),
    "additive": (lambda g: g.mix(g.weigh(g.scores + (1 - g.real(g.near())) * -1e4)), 1, 0),
    "logarithmic": (lambda g: g.mix(g.weigh(g.scores + g.map("log", g.real(g.chunked())))), 4, 3),
    "scaled_fill": (lambda g: g.mix(g.weigh(g.where(g.near(), g.scores, g.scores * 0 - 1e9) / 8)), 1, 0),
    "manual_softmax": (lambda g: manual_softmax(g, g.near(2, 1)), 1, 1),
    "manual_softmax_chunked": (lambda g: manual_softmax(g, g.chunked()), 4, 3),
    "guarded": (guarded, 1, 0),
    "masked_twice": (masked_twice, 1, 0),
    "linear": (lambda g: g.mix(g.scores * g.real(g.near(2, 1))), 1, 1),
    "rectified": (lambda g: g.mix(g.map("max", g.where(g.near(), g.scores, -1e9), 0)), 1, 0),
    "cosine": (cosine, 1, 2),
    "moving_sum": (lambda g: g.einsum("ij,hjd->hid", g.real(g.near()), g.v), 1, 0),
    "sum_of_rows": (lambda g: g.reduce("sum", g.scores * g.real(g.chunked(2)), [1], False), 2, 3),
    "largest_score": (lambda g: g.reduce("max", g.where(g.near(), g.scores, -np.inf), [0, 2]), 1, 0),
    "attention_received": (lambda g: g.reduce("sum", g.weigh(g.where(g.near(), g.scores, -1e9)), [1]), 1, 3),
    "regrouped": (regrouped, 4, 3),
    "two_layers": (two_layers, 1, 2),
    "memory": (memory, 1, 3),
    "alibi": (lambda g: g.attend(g.near(), g.real(g.j - g.i) * weights(HEADS, 1, 1)), 1, 0),
    "absolute_bias": (lambda g: g.attend(g.chunked(), g.map("sin", g.real(g.i + 2 * g.j))), 4, 3),
    "buckets": (buckets, 1, 0),
    "shaw": (shaw, 1, 1),
    "shaw_on_queries": (
        lambda g: g.attend(
            g.chunked(),
            g.take(g.by_offset(g.const(weights(5, DEPTH))), g.with_rank(g.clip(g.j - g.i, -2, 2) + 2, 3), 2),
        ),
        4,
        3,
    ),
    "skew": (lambda g: g.attend(g.near(3, 1), g.skewed(g.by_offset())), 1, 1),
    "skew_chunked": (lambda g: g.attend(g.chunked(), g.skewed(g.by_offset())), 4, 3),
    "skew_causal": (lambda g: g.attend(g.near(), g.skewed(g.by_offset(g.sinusoids(T - 1, T)))), 1, 0),
    "flat_skew": (flat_skew, 4, 3),
    "two_sided_table": (two_sided_table, 1, 2),
    "diag_gather": (lambda g: g.attend(g.chunked(), g.add(DiagGather(T - 1, T), g.by_offset())), 4, 3),
    "diag_gather_of_few": (
        lambda g: g.attend(g.chunked(), g.add(DiagGather(2, T), g.by_offset(g.const(weights(4, DEPTH))))),
        4,
        3,
    ),
    "skew_of_columns": (
        lambda g: g.reduce("sum", g.skewed(g.by_offset()) * g.real(g.chunked(2)), [1]),
        2,
        3,
    ),
    "take_of_offsets": (
        lambda g: g.attend(
            g.chunked(), g.take(g.by_offset(), g.with_rank(g.j - g.i + g.dim_value(T - 1), 3), 2)
        ),
        4,
        3,
    ),
    "gathered_offsets": (
        lambda g: g.attend(
            g.near(3, 1),
            g.einsum("hid,ijd->hij", g.q, g.gather(g.sinusoids(T, 2 * T), g.i - g.j + g.dim_value(T), 0)),
        ),
        1,
        1,
    ),
}

# These read a table that lasts for 40 frames.
TABLED = {
    "sliding_table": (lambda g: g.attend(g.corner(table_of(lambda i, j: (j <= i) & (i - j < 5)))), 1, 0),
    "chunked_table": (lambda g: g.attend(g.corner(table_of(lambda i, j: i // 4 == j // 4))), 4, 3),
    "irregular_table": (lambda g: g.attend(g.corner(table_of(lambda i, j: abs(i - j) <= i // 15))), 1, 2),
    "learned_bias": (lambda g: g.attend(g.chunked(), g.corner(weights(40, 40))), 4, 3),
    "chunk_numbers": (
        lambda g: g.attend(g.map("equal", *(g.gather(np.arange(40) // 4, x, 0) for x in (g.i, g.j)))),
        4,
        3,
    ),
    "unclipped_offsets": (lambda g: g.attend(g.near(), g.gather(weights(79), g.j - g.i + 39, 0)), 1, 0),
    "stored_table": (stored_table, 4, 3),
}

# name: (model, part of the message)
REFUSED = {
    "full": (lambda g: g.mix(g.weigh(g.scores)), "far ahead"),
    "causal": (lambda g: g.attend(g.j <= g.i), "can depend on frames arbitrarily far back"),
    "window_by_a_logarithm": (
        lambda g: g.attend((g.j <= g.i) & (g.map("log", g.real(g.i - g.j)) < 2)),
        "cannot prove .* far back.* no pattern",
    ),
    "chunks_by_a_rounded_factor": (
        lambda g: g.attend(g.map("equal", *(g.map("floor", g.real(x) * (1 / 41)) for x in (g.i, g.j)))),
        "cannot prove",
    ),
    "causal_table": (lambda g: g.attend(g.corner(table_of(lambda i, j: j <= i))), "far back"),
    "causal_linear": (lambda g: g.mix(g.scores * g.real(g.j <= g.i)), "far back"),
    "all_past_chunks": (lambda g: g.attend(g.j // 4 <= g.i // 4), "far back"),
    "mask_after_softmax": (lambda g: g.mix(g.weigh(g.scores) * g.real(g.near())), "before the softmax"),
    "zeroed_scores": (lambda g: g.mix(g.weigh(g.scores * g.real(g.near()))), "before the softmax"),
    "shallow_fill": (lambda g: g.attend(g.near(), fill=-30), "far ahead"),
    "global_key": (lambda g: g.attend(g.near() | (g.j < 1)), "far back"),
    "late_global_key": (lambda g: g.attend(g.near() | g.map("equal", g.j, 10**6) & (g.j < g.i)), "far back"),
    "global_query": (lambda g: g.attend(g.near() | g.map("equal", g.i, 70_000)), "far ahead"),
    "rare_keys": (lambda g: g.attend(g.near() | g.map("equal", g.j % 5000, 4999) & (g.j < g.i)), "far back"),
    "opens_late": (lambda g: g.attend(g.near() | (g.i - g.j > 10**7)), "far back"),
    "growing_window": (lambda g: g.attend((g.j <= g.i) & (2 * g.j >= g.i)), "far back"),
    "last_key": (lambda g: g.attend(g.near() | g.map("equal", g.j, g.dim_value(T - 1))), "far ahead"),
    "mask_from_data": (lambda g: g.attend(g.scores > 0), "cannot prove .* far ahead.* on the data"),
    "empty_first_row": (lambda g: g.attend(g.near() & (g.j < g.i), fill=-1e9), "finite fill"),
    "empty_last_row": (lambda g: g.attend(g.near(0, 2) & (g.j > g.i), fill=-1e9), "finite fill"),
    "rows_that_data_may_empty": (lambda g: g.attend(key_mask(g), fill=-1e9), "finite fill"),
    "guard_that_fills": (
        lambda g: g.mix(g.where(g.map("isnan", w := g.weigh(g.where(key_mask(g), g.scores, -np.inf))), 1, w)),
        "far ahead",
    ),
    "two_rates": (
        lambda g: g.reduce(
            "sum", g.einsum("hid,hjd->hij", g.q, g.slice(g.k, 1, 0, dims.floordiv(T, 2), 2)), [2]
        ),
        "different rates",
    ),
    "second_reader_without_a_mask": (lambda g: g.attend(g.near()) + g.mix(g.map("tanh", g.scores)), "far"),
    "weights_as_output": (lambda g: g.weigh(g.where(g.near(), g.scores, -np.inf)), "square of the length"),
    "last_row": (lambda g: g.index(g.scores, 1, -1), "square of the length"),
    "reversed_scores": (lambda g: g.attend(g.near(), g.flip(g.scores, 2)), "two time axes"),
    "scores_shifted_by_a_pad": (lambda g: shifted_scores(g, 2, 0), "two time axes"),
    "scores_shifted_by_a_slice": (lambda g: shifted_scores(g, 0, -2), "two time axes"),
    "wrapping_skew": (lambda g: g.attend(g.chunked(), g.skewed(g.by_offset(g.sinusoids(T - 1, T)))), "wraps"),
    "offsets_from_the_end": (
        lambda g: g.attend(g.near(), g.skewed(g.by_offset(g.sinusoids(0, 2 * T - 1, 1)))),
        "cannot rule out .* depends on the length",
    ),
}
