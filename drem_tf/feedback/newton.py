"""K penalised logistic regressions on the same rows, with signs imposed on some coefficients.

The coefficients are a few dense ones, and a long table whose rows are looked up. Each Newton step is
solved by conjugate gradients, preconditioned by the dense block's Hessian and the table's diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from drem_tf.feedback.arithmetic import sigmoid

_CONJUGATE_STEPS = 6
_HALVINGS = 6
# No table entry moves further in one step. Far from the optimum, a logistic loss is flatter than it will be.
_LONGEST_MOVE = 2.0
# Multiplications for one dense Hessian. It only guides the steps, so a sample of the rows will do.
_HESSIAN_WORK = 5e7


class Point(NamedTuple):
    """Values for all coefficients of the K regressions."""

    dense: np.ndarray  # [D, K]
    table: np.ndarray  # [T, K]

    def plus(self, factors: np.ndarray | float, other: "Point") -> "Point":
        return Point(self.dense + factors * other.dense, self.table + np.float32(factors) * other.table)

    def dot(self, other: "Point") -> np.ndarray:
        """[K]"""
        return np.einsum("dk,dk->k", self.dense, other.dense) + np.einsum("tk,tk->k", self.table, other.table)

    def where(self, tasks: np.ndarray, other: "Point") -> "Point":
        """This point for the `tasks` [K] that are true, and `other` for the rest."""
        return Point(np.where(tasks, self.dense, other.dense), np.where(tasks, self.table, other.table))


class Gaussian(NamedTuple):
    """A prior or a posterior. The table's entries are taken as independent."""

    mean: Point
    dense_precision: np.ndarray  # [K, D, D]
    table_precision: np.ndarray  # [T, K]

    def times(self, point: Point) -> Point:
        return Point(
            np.einsum("kij,jk->ik", self.dense_precision, point.dense), self.table_precision * point.table
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """M rows whose loss is `weights * cross_entropy(targets, sigmoid(gain * logits))`.

    The twin adds Gaussian noise to the first C dense columns. Its expected loss is, to second order, the
    row's own plus half the loss's curvature times the variance that the noise gives the logit. So it needs
    no draws.
    """

    dense: np.ndarray  # [M, D]
    lookups: sparse.csr_array  # [M, T]
    targets: np.ndarray  # [M, K] from 0 to 1
    weights: np.ndarray  # [M, K]
    twin: np.ndarray  # [M, C] the variance of that noise, times the twin's share of the loss
    gain: np.ndarray | np.float32 = np.float32(1)  # [K]  # noqa: RUF009

    twin_strength: np.ndarray | float = 1.0  # [K] multiplies `twin` for each regression

    def logits(self, point: Point) -> np.ndarray:
        return self.gain * (self.dense @ point.dense.astype(np.float32) + self.lookups @ point.table)

    def gradient(self, by_logit: np.ndarray) -> Point:
        """By the coefficients, of a sum whose derivatives by the logits are `by_logit` [M, K]."""
        return Point(self.gain * (self.dense.T @ by_logit), self.gain * (self.lookups.T @ by_logit))

    def loss(self, logits: np.ndarray) -> np.ndarray:
        """[K]"""
        each = np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits))) - self.targets * logits
        return np.einsum("mk,mk->k", self.weights, each, dtype=np.float64)

    def derivatives(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[M, K] the first and second of the loss, by the logits."""
        chances = sigmoid(np, logits)
        return self.weights * (chances - self.targets), self.weights * chances * (1 - chances)


class Step(NamedTuple):
    posterior: Gaussian  # its mean is the new point
    gained: np.ndarray  # [K] by how much the objective fell
    losses: np.ndarray  # [K] of the first rows


def step(parts: Sequence[Rows], prior: Gaussian, signs: np.ndarray, point: Point) -> Step:
    """One Newton step from `point`. Where `signs` [D, K] is 1 or -1, a coefficient has that sign or is 0."""
    logits = [rows.logits(point) for rows in parts]
    gradient, curvatures = prior.times(point.plus(-1, prior.mean)), []
    twin, hessian, diagonal = np.zeros_like(point.dense), prior.dense_precision.copy(), prior.table_precision
    for rows, values in zip(parts, logits, strict=True):
        first, second = rows.derivatives(values)
        gradient = gradient.plus(1, rows.gradient(first))
        curvatures.append(second)
        twin[: rows.twin.shape[1]] += rows.twin_strength * rows.gain**2 * (rows.twin.T @ second)
        hessian += _dense_hessian(rows.dense, rows.gain**2 * second)
        diagonal = diagonal + rows.gain**2 * (abs(rows.lookups).T @ second)
    hessian += twin.T[:, None] * np.eye(len(twin))
    gradient = Point(gradient.dense + twin * point.dense, gradient.table)

    def hessian_times(direction: Point) -> Point:
        product = prior.times(direction)
        for rows, second in zip(parts, curvatures, strict=True):
            product = product.plus(1, rows.gradient(second * rows.logits(direction)))
        return Point(product.dense + twin * direction.dense, product.table)

    def penalty(at: Point) -> np.ndarray:
        offset = at.plus(-1, prior.mean)
        return (offset.dot(prior.times(offset)) + (twin * at.dense**2).sum(axis=0)) / 2

    inverse, to_bounds = _free_inverse(hessian, gradient.dense, point.dense, signs)
    move = Point(to_bounds, np.zeros_like(point.table))
    residual = Point(-gradient.dense, -gradient.table)
    residual = residual.plus(-1, hessian_times(move)) if to_bounds.any() else residual
    direction, last = move, np.inf
    for _ in range(_CONJUGATE_STEPS):
        guess = Point(np.einsum("kij,jk->ik", inverse, residual.dense), residual.table / diagonal)
        size = guess.dot(residual) + 1e-30
        direction, last = guess.plus(size / last, direction), size
        product = hessian_times(direction)
        length = size / (direction.dot(product) + 1e-20)
        move, residual = move.plus(length, direction), residual.plus(-length, product)
    move = Point(move.dense, np.clip(move.table, -_LONGEST_MOVE, _LONGEST_MOVE))

    start = [rows.loss(values) for rows, values in zip(parts, logits, strict=True)]
    before, lengths = penalty(point) + sum(start), np.ones(len(hessian))
    for _ in range(_HALVINGS):
        new = point.plus(lengths, move)
        new = Point(np.where(signs * new.dense < 0, 0, new.dense), new.table)
        losses = [rows.loss(rows.logits(new)) for rows in parts]
        gained = before - penalty(new) - sum(losses)
        worse = ~(gained > -1e-6 * before)  # The sums are not exact.
        if not worse.any():
            break
        lengths = np.where(worse, lengths / 3, lengths)
    return Step(
        Gaussian(point.where(worse, new), hessian, diagonal),
        np.where(worse, 0, gained),
        np.where(worse, start[0], losses[0]),
    )


def _dense_hessian(dense: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """[K, D, D]. The sum of a column's squares is exact, so that a rarely used column is not missed."""
    (count, width), tasks = dense.shape, curvature.shape[1]
    stride = max(1, count // max(int(_HESSIAN_WORK / (tasks * width**2)), 30 * width))
    sample, roots = np.ascontiguousarray(dense[::stride]), np.sqrt(stride * curvature[::stride])
    hessian = np.array([(scaled := sample * root[:, None]).T @ scaled for root in roots.T], np.float64)
    exact, sampled = (np.square(dense).T @ curvature).T, np.einsum("kii->ki", hessian)
    # The small multiple of the diagonal keeps it positive definite despite rounding.
    return hessian + (np.maximum(exact - 2 * sampled, 0) + 1e-5 * exact)[:, None] * np.eye(width)


def _free_inverse(
    hessian: np.ndarray, gradient: np.ndarray, values: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the dense coefficients that the step will leave at 0, by solving it for that block alone.

    Returns [K, D, D] the inverse Hessian of the others, and [D, K] the move that takes those to 0.
    """
    inverse, to_bounds = np.zeros_like(hessian), np.zeros_like(values)
    for k, (matrix, sign) in enumerate(zip(hessian, signs.T, strict=True)):
        free = np.ones(len(sign), bool)
        if sign.any():
            root = linalg.cholesky(matrix)
            bounds = np.where(sign > 0, -values[:, k], -np.inf), np.where(sign < 0, -values[:, k], np.inf)
            wanted = -linalg.solve_triangular(root, gradient[:, k], trans="T")
            free = optimize.lsq_linear(root, wanted, bounds, "bvls").active_mask == 0
        inverse[k][np.ix_(free, free)] = np.linalg.inv(matrix[np.ix_(free, free)])
        to_bounds[~free, k] = -values[~free, k]
    return inverse, to_bounds
