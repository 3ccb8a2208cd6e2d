"""ONNX models with a time axis: those that stream, and those that only run whole."""

import numpy as np

from helpers.onnx_support import model_of, normal

END = np.iinfo(np.int64).max
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "first": [0], "second": [1], "last": [2], "end": [END]}
LENGTH = "shape = Shape(x) length = Gather(shape, two) lengths = Unsqueeze(length, first)\n"


def timed(body, **options):
    """A model of x[1,2,T], in which T is at hand as `length` and `lengths`."""
    return model_of(LENGTH + body, **NUMBERS, **options)


def resize(mode, transform, scale, rounding="round_prefer_floor"):
    options = f'mode="{mode}", coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"'
    return model_of(f'y = Resize<{options}>(x, "", scales)', opset=19, scales=[1.0, 1.0, scale])


def assignment(start, step):
    """y = x; y[:, :, start::step] = -x[:, :, start::step], as the dynamo exporter writes it."""
    return timed(
        """all = Range(zero, length, one) some = Slice(all, start, end, first, step)
        index = Unsqueeze(some, second)
        frames = Transpose<perm=[2,0,1]>(x) part = Slice(frames, start, end, first, step) new = Neg(part)
        z = ScatterND(frames, index, new) y = Transpose<perm=[1,2,0]>(z)""",
        start=[start],
        step=[step],
    )


STREAMING = {
    "extra padding through floats": timed(
        """real = Cast<to=1>(lengths) reach = Sub(real, kernel) hops = Div(reach, hop) whole = Ceil(hops)
        covered = Mul(whole, hop) ideal = Add(covered, kernel) extra = Sub(ideal, real)
        right = Cast<to=7>(extra)
        pads = Concat<axis=0>(last, right) padded = Pad(x, pads, "", last)
        y = Conv<strides=[3]>(padded, w)""",
        kernel=[5.0], hop=[3.0], w=normal(3, 2, 5),
    ),
    "expand as exported": timed(
        """wanted = Concat<axis=0>(keep, keep, lengths) kept = Equal(wanted, keep)
        target = Where(kept, one, wanted)
        wide = Expand(bias, target) y = Add(x, wide)""",
        keep=[-1], bias=normal(1, 2, 1),
    ),
    "floor division as exported": timed(
        """n = Sub(lengths, three) negative = Less(n, zero) rest = Mod(n, two) odd = Cast<to=9>(rest)
        both = And(negative, odd) fix = Cast<to=7>(both) half = Div(n, two) count = Sub(half, fix)
        stop = Mul(count, two) y = Slice(x, first, stop, last)"""
    ),
    "position table": timed(
        "rows = Slice(table, first, lengths, second) y = Add(x, rows)", table=normal(2, 40)
    ),
    "position embedding": timed(
        "at = Range(zero, length, one) rows = Gather<axis=1>(table, at) y = Add(x, rows)", table=normal(2, 40)
    ),
    "unfold": timed(
        """stop = Sub(length, three) starts = Range(zero, stop, two) column = Unsqueeze(starts, second)
        index = Add(column, taps) y = Gather<axis=2>(x, index)""",
        taps=[[0, 1, 2, 3]],
    ),
    "im2col": timed(
        """stop = Sub(length, two) row = Range(zero, stop, one) index = Add(row, taps)
        y = Gather<axis=2>(x, index)""",
        taps=[[0], [2]],
    ),
    "fold": timed(
        """hops = Mul(lengths, two) size = Add(hops, one) image = Concat<axis=0>(second, size)
        frames = Tile(x, times) y = Col2Im<strides=[1,2]>(frames, image, block)""",
        block=[1, 3], times=[1, 3, 1],
    ),
    "overlap-add by scatter": timed(
        """span = Mul(length, three) starts = Range(zero, span, three) column = Unsqueeze(starts, second)
        grid = Add(column, taps) index = Reshape(grid, tall) frames = Transpose<perm=[0,2,1]>(x)
        wide = MatMul(frames, w) flat = Reshape(wide, long) size = Add(span, last)
        zeros = ConstantOfShape(size)
        y = ScatterND<reduction="add">(zeros, index, flat)""",
        taps=[0, 1, 2, 3, 4], tall=[-1, 1], long=[-1], w=normal(2, 5),
    ),
    "overlap-add a tap at a time": timed(
        """span = Mul(length, two) starts = Range(zero, span, two) at0 = Unsqueeze(starts, second)
        at1 = Add(at0, one) at2 = Add(at0, two) u = ReduceSum<keepdims=0>(x, outer) v = Abs(u)
        size = Add(span, second) zeros = ConstantOfShape(size) a = ScatterND<reduction="add">(zeros, at1, u)
        b = ScatterND<reduction="add">(a, at0, v) y = ScatterND<reduction="add">(b, at2, u)""",
        outer=[0, 1],
    ),
    "assignment that stops short": timed(
        """stop = Sub(length, two) some = Range(zero, stop, one) index = Unsqueeze(some, second)
        frames = Transpose<perm=[2,0,1]>(x) later = Slice(frames, last, end)
        y = ScatterND(frames, index, later)"""
    ),
    "slice assignment": assignment(2, 1),
    "strided assignment": assignment(1, 3),
    "resize to sizes": timed(
        'more = Mul(lengths, three) y = Resize<mode="linear", axes=[2]>(x, "", "", more)'
    ),
    "resampling spelled out": timed(
        """count = Mul(length, three) all = Range(zero, count, one) real = Cast<to=1>(all)
        scaled = Mul(real, third)
        moved = Sub(scaled, third) inside = Max(moved, least) below = Cast<to=7>(inside)
        above = Add(below, one)
        top = Sub(length, one) index = Min(above, top) y = Gather<axis=2>(x, index)""",
        third=1 / 3, least=0.0,
    ),
    "first frame of each block": timed(
        """all = Range(zero, length, one) block = Div(all, three) index = Mul(block, three)
        y = Gather<axis=2>(x, index)"""
    ),
    "neighbours swapped": timed(
        """all = Range(zero, length, one) odd = Mod(all, two) even = Equal(odd, zero) next = Add(all, one)
        previous = Sub(all, one) other = Where(even, next, previous) top = Sub(length, one)
        index = Min(other, top) y = Gather<axis=2>(x, index)"""
    ),
    "spliced frames": timed(
        """all = Range(zero, length, one) some = Slice(all, first, end, first, last)
        column = Unsqueeze(some, second) near = Add(column, taps) top = Sub(length, one)
        index = Clip(near, zero, top) y = Gather<axis=2>(x, index)""",
        taps=[-3, 0, 1],
    ),
    "shift by gathering elements": timed(
        """all = Range(zero, length, one) previous = Sub(all, one) inside = Max(previous, zero)
        index = Expand(inside, shape) y = GatherElements<axis=2>(x, index)"""
    ),
    "padding clipped on one side": timed(
        """rest = Mod(lengths, three) lack = Sub(rest, one) right = Clip(lack, zero, "")
        pads = Concat<axis=0>(first, right) y = Pad(x, pads, "", last)"""
    ),
    "assignment to the first frames": timed(
        "frames = Transpose<perm=[2,0,1]>(x) y = ScatterND(frames, index, new)",
        index=[[0], [1], [2]], new=normal(3, 1, 2),
    ),
    "assignment to the last frames": timed(
        "frames = Transpose<perm=[2,0,1]>(x) y = ScatterND(frames, index, new)",
        index=[[-2], [-1]], new=normal(2, 1, 2),
    ),
    "nearest up": resize("nearest", "asymmetric", 4.0, "floor"),
    "linear up": resize("linear", "half_pixel", 4.0),
    "linear by a ratio": resize("linear", "half_pixel", 1.5),
    "nearest down": resize("nearest", "half_pixel", 0.5),
    "ceil-mode max": timed("y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1>(x)"),
    "ceil-mode average": timed(
        "y = AveragePool<kernel_shape=[4], strides=[3], pads=[1,1], ceil_mode=1, count_include_pad=1>(x)",
        opset=19,
    ),
    "max indices": model_of("m, y = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(x)", "float[1,1,T] x"),
    "same padding": timed('y = Conv<auto_pad="SAME_UPPER">(x, w)', w=normal(3, 2, 4)),
    "same deconvolution": timed(
        'y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2]>(x, w)', w=normal(2, 3, 5)
    ),
    "exclusive sum": timed("y = CumSum<exclusive=1>(x, two)"),
    "pixel shuffle": model_of('y = DepthToSpace<blocksize=2, mode="CRD">(x)', "float[1,8,T,3] x"),
    "spectrum and back": model_of(
        "frames = STFT(x, hop, window) y = DFT<inverse=1, axis=2>(frames)", "float[1,T,1] x",
        hop=2, window=normal(6),
    ),
    "scan": timed(
        """s, y = Scan<num_scan_inputs=1, scan_input_axes=[2], scan_output_axes=[2],
        body=step (h, frame) => (new, out) {
            mixed = MatMul(h, w) total = Add(mixed, frame) new = Tanh(total) out = Neg(new) }>(start, x)""",
        start=normal(1, 2), w=normal(2, 2),
    ),
    "loop over frames": timed(
        """s, y = Loop<body=step (int64 i, bool go, h) => (on, new, out) { on = Identity(go)
            frame = Gather<axis=2>(x, i) total = Add(h, frame) new = Tanh(total) out = Neg(new)
            }>(length, yes, start)""",
        start=normal(1, 2), yes=True,
    ),
    "while loop with its own counter": timed(
        """go = Less(zero, length)
        n, same, s, y = Loop<body=step (int64 i, bool c, at, signal, h) => (on, next, kept, new, out) {
            kept = Identity(signal) frame = Gather<axis=2>(signal, at) total = Add(h, frame) new = Tanh(total)
            out = Neg(new) next = Add(at, one) on = Less(next, length) }>(forever, go, zero, x, start)""",
        start=normal(1, 2), forever=END,
    ),
    "loop that appends chunks": timed(
        """count = Div(length, three) empty = SequenceEmpty()
        chunks = Loop<body=step (int64 i, bool go, list) => (on, longer) { on = Identity(go)
            at = Mul(i, three) begin = Unsqueeze(at, first) stop = Add(begin, three)
            chunk = Slice(x, begin, stop, last)
            soft = Softmax(chunk) longer = SequenceInsert(list, soft) }>(count, yes, empty)
        y = ConcatFromSequence<axis=2>(chunks)""",
        yes=True,
    ),
    "loop that appends to its first frame": timed(
        """count = Sub(length, one) start = Gather<axis=2>(x, zero) begun = SequenceConstruct(start)
        s, frames = Loop<body=step (int64 i, bool go, h, list) => (on, new, longer) { on = Identity(go)
            at = Add(i, one) frame = Gather<axis=2>(x, at) total = Add(h, frame) new = Tanh(total)
            longer = SequenceInsert(list, new) }>(count, yes, start, begun)
        y = ConcatFromSequence<axis=2, new_axis=1>(frames)""",
        yes=True,
    ),
    "loop that extends a tensor": timed(
        """s, y = Loop<body=step (int64 i, bool go, h, all) => (on, new, longer) { on = Identity(go)
            at = Unsqueeze(i, first) frame = Gather<axis=2>(x, at) total = Add(h, frame) new = Tanh(total)
            longer = Concat<axis=-1>(all, new, frame) }>(length, yes, start, start)""",
        start=normal(1, 2, 1), yes=True,
    ),
    "squeeze unless longer": timed(
        """single = Equal(length, one)
        y = If<then_branch=a () => (p) { p = Squeeze(x, last) }, else_branch=b () => (q) { q = Relu(x)
        }>(single)"""
    ),
    "sequence of channels": timed(
        """parts = SplitToSequence<axis=1, keepdims=0>(x) a = SequenceAt(parts, one)
        rest = SequenceErase(parts)
        n = SequenceLength(rest) more = SequenceInsert(rest, a, zero)
        pair = ConcatFromSequence<axis=0, new_axis=1>(more)
        again = SequenceConstruct(pair, pair) y = SequenceAt(again, n)"""
    ),
}  # fmt: skip
WHOLE = {
    "strided same padding": timed('y = Conv<auto_pad="SAME_LOWER", strides=[3]>(x, w)', w=normal(3, 2, 4)),
    "indices that only look like resampling": timed(
        """all = Range(zero, length, one) top = Sub(length, three) index = Min(all, top)
        y = Gather<axis=2>(x, index)"""
    ),
    "aligned corners": resize("linear", "align_corners", 2.0),
    "length as data": timed("real = Cast<to=1>(length) part = Div(real, seven) y = Mul(x, part)", seven=7.0),
    "length compared as data": timed(
        "short = Less(length, limit) minus = Neg(x) y = Where(short, x, minus)", limit=14
    ),
    "padding up to a size": timed(
        """lack = Sub(size, lengths) right = Max(lack, zero) pads = Concat<axis=0>(first, right)
        y = Pad(x, pads, "", last)""",
        size=[14],
    ),
    "rounded length": timed(
        "real = Cast<to=1>(lengths) half = Mul(real, factor) near = Round(half) stop = Cast<to=7>(near)"
        " y = Slice(x, first, stop, last)",
        factor=0.5,
    ),
    "relative positions": timed(
        "begin = Sub(centre, lengths) stop = Add(centre, lengths) y = Slice(table, begin, stop)",
        centre=[30], table=normal(60, 2),
    ),
    "end of a table": timed("begin = Neg(lengths) y = Slice(table, begin, end)", table=normal(60, 2)),
    "triangle": timed('scores = Einsum<equation="bci,bcj->bij">(x, x) y = Trilu<upper=0>(scores, one)'),
    "float range": timed("stop = Cast<to=1>(length) y = Range(begin, stop, step)", begin=0.5, step=0.75),
    "branch on data": timed(
        """total = ReduceSum<keepdims=0>(x) up = Greater(total, level)
        y = If<then_branch=a () => (p) { p = Neg(x) }, else_branch=b () => (q) { q = Relu(x) }>(up)""",
        level=0.0,
    ),
    "slice at an offset from data": timed(
        """peak = ArgMax<axis=1>(x) flat = ReduceMax<keepdims=0>(peak) begin = Unsqueeze(flat, first)
        stop = Add(begin, lengths) y = Slice(table, begin, stop)""",
        table=normal(60, 2),
    ),
    "nested loops": timed(
        """y = Loop<body=outer (int64 i, bool go, h) => (on, new) { on = Identity(go)
            new = Loop<body=inner (int64 j, bool c, g) => (still, next) { still = Identity(c) at = Add(i, j)
                frame = Gather<axis=2>(x, at) total = Add(g, frame) next = Tanh(total) }>(three, yes, h)
        }>(two, yes, start)""",
        start=normal(1, 2), yes=True,
    ),
    "backward scan": timed(
        """s, y = Scan<num_scan_inputs=2, scan_input_axes=[2,-1], scan_input_directions=[1,0],
            body=step (h, a, b) => (new, out) { both = Mul(a, b) total = Add(h, both) new = Tanh(total)
            out = Add(new, a) }>(start, x, x)""",
        start=normal(1, 2),
    ),
}  # fmt: skip
