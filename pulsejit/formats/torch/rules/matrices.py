"""Small systems of linear equations, as beamformers solve in each bin. They may be real or complex."""

import torch
from torch import Tensor

from pulsejit.errors import ModelError
from pulsejit.formats.torch.call import COMPOSITES, composite


@composite("linalg_solve")
def solve(A: Tensor, B: Tensor, left: bool = True) -> Tensor:
    """Gauss-Jordan elimination, with the largest pivot of each column."""
    if type(size := A.shape[-1]) is not int:
        raise ModelError("cannot stream a system of equations that grows with the signal")
    if not left:
        return solve(A.mT, B.mT).mT
    if B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1]):
        return solve(A, B[..., None])[..., 0]
    batch = torch.broadcast_tensors(A[..., 0, 0].real, B[..., 0, 0].real)[0].shape
    rows, numbers = torch.cat([x.expand(*batch, -1, -1) for x in (A, B)], -1), torch.arange(size)[:, None]
    for column in range(size):
        is_chosen = numbers == rows[..., column:, column, None].abs().argmax(-2, keepdim=True) + column
        chosen = (rows * is_chosen.to(A.real.dtype)).sum(-2, keepdim=True)
        rows = torch.where(
            is_chosen, rows[..., column, None, :], rows
        )  # it changes places with this column's row
        pivot = chosen / chosen[..., column, None]
        rows = torch.where(numbers == column, pivot, rows - rows[..., column, None] * pivot)
    return rows[..., size:]


@composite("linalg_inv inverse")
def inverse(input: Tensor) -> Tensor:
    return solve(input, torch.eye(input.shape[-1], dtype=input.dtype)[(None,) * (input.ndim - 2)])


COMPOSITES.update(
    linalg_diagonal=lambda input, offset=0, dim1=-2, dim2=-1: input.diagonal(offset, dim1, dim2)
)
