"""Masks, gathers, scatters and noise as people write them in PyTorch. Each function takes x[1, T, 4]."""

import torch
from torch.nn import functional


def attend(x, hidden, fill=-1000.0):
    return (x @ x.transpose(1, 2)).masked_fill(hidden, fill).softmax(-1) @ x


def padding_mask(lengths):
    """As icefall's: True past each length, and as wide as the longest."""
    longest = lengths.max()
    return torch.arange(0, longest).unsqueeze(0).expand(lengths.size(0), longest) >= lengths.unsqueeze(-1)


def other_chunks(length, size=4, left=1):
    chunk = torch.arange(length, dtype=torch.int32) // size
    return torch.logical_or(chunk > chunk.unsqueeze(-1), chunk < chunk.unsqueeze(-1) - left)


def zipformer_with_lengths(x, lengths):
    x, lengths = x[:, ::2], (lengths + 1) // 2
    scores = (x @ x.transpose(1, 2)).masked_fill(other_chunks(x.size(1)), -1000)
    return scores.masked_fill(padding_mask(lengths).unsqueeze(1), -1000).softmax(-1) @ x


def offsets_by_gathering(x):
    """Zipformer's relative positions, as it exports them."""
    length, heads = x.size(1), 2
    table = torch.sin(torch.arange(1 - length, length).unsqueeze(1) * torch.tensor([0.3, 0.7]))
    queries = x.reshape(length, heads, 2).transpose(0, 1)
    by_offset = queries @ table.T
    rows = torch.arange(start=length - 1, end=-1, step=-1).repeat(heads).unsqueeze(-1)
    bias = torch.gather(by_offset.reshape(-1, by_offset.size(-1)), 1, rows + torch.arange(length))
    scores = queries @ queries.transpose(1, 2) + bias.reshape(heads, length, length)
    return scores.masked_fill(other_chunks(length), -1000).softmax(-1) @ queries


def masked_by_lengths(x, lengths):
    return x.masked_fill(padding_mask(lengths).unsqueeze(-1), 0).cumsum(1)


def triangles(x):
    ones = torch.ones(x.size(1), x.size(1), dtype=torch.bool)
    return attend(x, ~(ones.tril(1) & ones.triu(-3)))


def subsampled_mask(x):
    ones = torch.ones(x.size(1), x.size(1), dtype=torch.bool)
    return attend(x[:, ::2], ~(ones.tril(0) & ones.triu(-6))[::2, ::2])


def last_frames_muted(x):
    return x * (torch.arange(x.size(1)) < x.size(1) - 2).unsqueeze(-1)


def padded_to_chunks(x):
    length = x.size(1)
    padded = functional.pad(x, (0, 0, 0, (length + 3) // 4 * 4 - length))
    chunks, unreal = padded.reshape(-1, 4, 4), (torch.arange(padded.size(1)) >= length).reshape(-1, 1, 4)
    return attend(chunks, unreal).reshape(1, -1, 4)[:, :length]


def clamped_windows(x):
    index = torch.arange(x.size(1)).unsqueeze(1) + torch.arange(-3, 3)
    keys = x[0][index.clamp(0, x.size(1) - 1)]
    scores = torch.einsum("td,twd->tw", x[0], keys).masked_fill((index < 0) | (index >= x.size(1)), -1e9)
    return torch.einsum("tw,twd->td", scores.softmax(-1), keys)


def windows_by_gather(x):
    index = (torch.arange(x.size(1)).unsqueeze(1) + torch.arange(-2, 1)).clamp(min=0)
    keys = torch.gather(x, 1, index.reshape(1, -1, 1).expand(1, -1, 4)).reshape(1, -1, 3, 4)
    return ((keys * x.unsqueeze(2)).sum(-1, keepdim=True).softmax(2) * keys).sum(2)


def windows_by_index_select(x):
    index = torch.arange(x.size(1)).unsqueeze(1) + torch.arange(4)
    return functional.pad(x, (0, 0, 2, 1)).index_select(1, index.flatten()).reshape(1, -1, 16)


def windows_by_two_indices(x):
    index = torch.arange(x.size(1)).unsqueeze(1) + torch.arange(3)
    return functional.pad(x, (0, 0, 2, 0))[torch.arange(1).reshape(1, 1, 1), index.unsqueeze(0)].sum(2)


def frame_places(x):
    return (torch.arange(x.size(1)).unsqueeze(1) * 2 + torch.arange(4)).flatten()


def overlap_by_scatter_add(x):
    channels = torch.stack([x[0], -2 * x[0]]).flatten(1)
    return torch.zeros(2, 2 * x.size(1) + 2).scatter_add(1, frame_places(x).expand(2, -1), channels)


def one_hot_by_scatter(x):
    return torch.zeros_like(x).scatter(2, x.argmax(2, keepdim=True), 1.0)


def overlap_normalised(x):
    def summed(values):
        return torch.zeros(2 * x.size(1) + 2).scatter_add(0, frame_places(x), values)

    return summed(x.flatten()) / summed(torch.tensor([0.5, 1, 1, 0.5]).repeat(x.size(1)))


def faint_noise(x):
    return x + 1e-7 * (torch.randn_like(x) + torch.rand(1, x.size(1), 1) + torch.rand(4) + torch.rand_like(x))


MODELS = [
    zipformer_with_lengths,
    offsets_by_gathering,
    masked_by_lengths,
    triangles,
    subsampled_mask,
    last_frames_muted,
    padded_to_chunks,
    clamped_windows,
    windows_by_gather,
    windows_by_index_select,
    windows_by_two_indices,
    overlap_by_scatter_add,
    one_hot_by_scatter,
    overlap_normalised,
    faint_noise,
]


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)
