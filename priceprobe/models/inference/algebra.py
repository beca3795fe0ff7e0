"""Gaussian regression with standard-normal weights, for compiled loops. LAPACK's overhead would outweigh the work.

Each function uses the first ``size`` rows and columns of its square matrices, and only their lower triangles.
"""

import math

from priceprobe.compiled import compiled
from priceprobe.core.checks import Array


@compiled
def dot(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += first[index] * second[index]
    return total


@compiled
def add_rows(total: Array, weights: Array, rows: Array, count: int, length: int) -> None:
    """Add ``weights @ rows`` for the first ``count`` rows, four at a time, to the first ``length`` entries."""
    for first in range(0, count - 3, 4):
        a, b, c, d = weights[first], weights[first + 1], weights[first + 2], weights[first + 3]
        one, two, three, four = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
        for index in range(length):
            total[index] += a * one[index] + b * two[index] + c * three[index] + d * four[index]
    for row in range(count - count % 4, count):
        for index in range(length):
            total[index] += weights[row] * rows[row, index]


@compiled
def fill_gram(gram: Array, columns: Array, size: int, length: int) -> None:
    """The products of the first ``size`` rows of ``columns``, over their first ``length`` entries."""
    for row in range(size):
        for column in range(row + 1):
            gram[row, column] = dot(columns[row], columns[column], length)


@compiled
def factorise(factor: Array, gram: Array, scale: float, size: int) -> float:
    """Fill in the Cholesky factor L of I + scale·gram, and give log det L."""
    log_determinant, product = 0.0, 1.0
    for column in range(size):
        pivot = math.sqrt(1 + scale * gram[column, column] - dot(factor[column], factor[column], column))
        factor[column, column], inverse = pivot, 1 / pivot
        for row in range(column + 1, size):
            factor[row, column] = (scale * gram[row, column] - dot(factor[row], factor[column], column)) * inverse
        product *= pivot
        if product > 1e200:
            log_determinant, product = log_determinant + math.log(product), 1.0
    return log_determinant + math.log(product)


@compiled
def solve(found: Array, factor: Array, target: Array, scale: float, size: int) -> None:
    """Fill in L⁻¹·target·scale."""
    for row in range(size):
        found[row] = (scale * target[row] - dot(factor[row], found, row)) / factor[row, row]


@compiled
def fill_root(root: Array, factor: Array, size: int) -> None:
    """Fill in L⁻ᵀ, a root of the covariance. Weights beyond ``size`` keep their prior."""
    for row in range(len(root)):
        for column in range(len(root)):
            root[row, column] = row == column
    for column in range(size):
        inverse = 1 / factor[column, column]
        for row in range(column + 1):
            root[row, column] = (root[row, column] - dot(root[row], factor[column], column)) * inverse
