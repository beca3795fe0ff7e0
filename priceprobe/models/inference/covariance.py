"""Repair and factoring of covariance matrices that rounding has left indefinite."""

import torch
from scipy.linalg import lapack
from torch import Tensor

from priceprobe.core.errors import ModelError

#: Beyond this many variables, a root of low rank is looked for before all the eigenvectors are worked out.
_LARGE = 100
#: The error in any correlation that such a root may have.
_EXACT = 1e-12


def covariance_root(matrix: Tensor) -> Tensor:
    """``F`` of shape ``(..., d, d)`` with ``F Fᵀ`` = `nearest_covariance` of the symmetric ``matrix``.

    Rebonato and Jäckel's spectral method: set the negative eigenvalues of the correlation matrix to zero, then
    rescale each row so that the variances are unchanged.
    """
    if not matrix.isfinite().all():
        raise ModelError("The covariance matrix holds NaN or infinity; check the kernel and its parameters.")
    sd = matrix.diagonal(dim1=-2, dim2=-1).clamp(min=0).sqrt()[..., None]
    unit = torch.where(sd > 0, sd, 1.0)
    values, vectors = torch.linalg.eigh(matrix / unit / unit.mT)
    root = vectors * values.clamp(min=0).sqrt()[..., None, :]
    return sd * root / root.norm(dim=-1, keepdim=True).clamp(min=1e-300)


def nearest_covariance(matrix: Tensor) -> Tensor:
    """A positive semi-definite ``(..., d, d)`` matrix near ``matrix``, with the same variances."""
    root = covariance_root((matrix + matrix.mT) / 2)
    return root @ root.mT


def principal_root(matrix: Tensor, tolerance: float = 1e-13) -> Tensor:
    """``(d, rank)`` root of one covariance, leaving out directions under ``tolerance`` of the largest variance."""
    root = _pivoted_root(matrix, tolerance) if len(matrix) > _LARGE else None
    vectors, sds, _ = torch.linalg.svd(covariance_root(matrix) if root is None else root, full_matrices=False)
    keep = sds.square() >= tolerance * sds[0].square()
    return vectors[:, keep] * sds[keep]


def _pivoted_root(matrix: Tensor, tolerance: float) -> Tensor | None:
    """Pivoted Cholesky, which costs d² · rank and not d³; or ``None`` for a matrix that needs repair."""
    sd = matrix.diagonal().clamp(min=1e-300).sqrt()[:, None]
    correlation = matrix / sd / sd.T
    factor, pivots, rank, _ = lapack.dpstrf(correlation.cpu().numpy().T, tol=tolerance, lower=True)
    root = torch.from_numpy(factor[:, :rank]).tril()[pivots.argsort()].to(matrix)
    return sd * root if rank and correlation.addmm_(root, root.T, alpha=-1).abs_().max() < _EXACT else None
