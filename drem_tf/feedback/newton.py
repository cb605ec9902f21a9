"""K penalised logistic regressions on the same rows, with signs imposed on some coefficients.

The coefficients w are a few dense ones, and a long table whose rows are looked up. Each regression minimises

    sum of the rows' losses  +  (w - m)' P (w - m) / 2  +  sum_c t_c w_c^2 / 2

where the prior has mean m and precision P, and t is the twin's penalty (see `Rows`). Each Newton step is
solved by conjugate gradients, preconditioned by the dense block's Hessian and the table's diagonal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from drem_tf.feedback.arithmetic import sigmoid

# The next Newton step makes up for what these leave undone.
_CONJUGATE_STEPS = 6
# Step lengths to try, each a third of the last, before a regression stays where it is.
_BACKTRACKS = 6
# No table entry moves further in one step. Far from the optimum, a logistic loss is flatter than it will be.
_LONGEST_MOVE = 2.0
# Multiplications for one dense Hessian. It only guides the steps, so a sample of the rows will do.
_HESSIAN_WORK = 5e7


class Point(NamedTuple):
    """Values for all coefficients of the K regressions."""

    dense: np.ndarray  # [D, K]
    table: np.ndarray  # [T, K]

    def plus(self, factors: np.ndarray | float, other: "Point") -> "Point":
        """self + factors * other, with one factor or one for each regression."""
        return Point(self.dense + factors * other.dense, self.table + np.float32(factors) * other.table)

    def dot(self, other: "Point") -> np.ndarray:
        """[K] each regression's inner product."""
        return np.einsum("dk,dk->k", self.dense, other.dense) + np.einsum("tk,tk->k", self.table, other.table)

    def where(self, tasks: np.ndarray, other: "Point") -> "Point":
        """This point for the `tasks` [K] that are true, and `other` for the rest."""
        return Point(np.where(tasks, self.dense, other.dense), np.where(tasks, self.table, other.table))

    def projected(self, signs: np.ndarray) -> "Point":
        """This point, with 0 for each dense coefficient whose sign is against `signs` [D, K]."""
        return Point(np.where(signs * self.dense < 0, 0, self.dense), self.table)


class Gaussian(NamedTuple):
    """A prior or a posterior. The table's entries are taken as independent."""

    mean: Point
    dense_precision: np.ndarray  # [K, D, D]
    table_precision: np.ndarray  # [T, K]

    def times(self, point: Point) -> Point:
        """The precision matrix times `point`."""
        dense = np.einsum("kij,jk->ik", self.dense_precision, point.dense)
        return Point(dense, self.table_precision * point.table)

    def where(self, tasks: np.ndarray, other: "Gaussian") -> "Gaussian":
        """This Gaussian for the `tasks` [K] that are true, and `other` for the rest."""
        return Gaussian(
            self.mean.where(tasks, other.mean),
            np.where(tasks[:, None, None], self.dense_precision, other.dense_precision),
            np.where(tasks, self.table_precision, other.table_precision),
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """M rows whose loss is l = weights * cross_entropy(targets, sigmoid(gain * (dense w + lookups w))).

    The twin adds Gaussian noise of variance v to the first C dense columns. To second order its expected loss
    is l + l'' gain^2 sum_c v_c w_c^2 / 2, so it is a penalty on the coefficients, and needs no draws.
    """

    dense: np.ndarray  # [M, D]
    lookups: sparse.csr_array  # [M, T]
    targets: np.ndarray  # [M, K] from 0 to 1
    weights: np.ndarray  # [M, K]
    twin: np.ndarray  # [M, C] v, times the twin's share of the loss
    gain: np.ndarray | np.float32 = np.float32(1)  # [K]  # noqa: RUF009
    twin_strength: np.ndarray | float = 1.0  # [K] multiplies `twin` for each regression

    def logits(self, point: Point) -> np.ndarray:
        """[M, K] for the coefficients `point`."""
        return self.gain * (self.dense @ point.dense.astype(np.float32) + self.lookups @ point.table)

    def gradient(self, by_logit: np.ndarray) -> Point:
        """The chain rule: from derivatives by the logits [M, K] to derivatives by the coefficients."""
        return Point(self.gain * (self.dense.T @ by_logit), self.gain * (self.lookups.T @ by_logit))

    def loss(self, logits: np.ndarray) -> np.ndarray:
        """[K] the sum over the rows, without the twin's penalty."""
        each = np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits))) - self.targets * logits
        return np.einsum("mk,mk->k", self.weights, each, dtype=np.float64)

    def derivatives(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[M, K] the loss's first and second derivatives by the logits."""
        p = sigmoid(np, logits)
        return self.weights * (p - self.targets), self.weights * p * (1 - p)


class Step(NamedTuple):
    """The outcome of a Newton step."""

    posterior: Gaussian  # Laplace's approximation, whose mean is the new point
    decrease: np.ndarray  # [K] by how much the objective fell
    losses: np.ndarray  # [K] the loss of the first set of rows


def step(data: Sequence[Rows], prior: Gaussian, signs: np.ndarray, point: Point) -> Step:
    """One Newton step from `point`. Where `signs` [D, K] is 1 or -1, a coefficient has that sign or is 0."""
    logits = [rows.logits(point) for rows in data]
    gradient, curvatures = prior.times(point.plus(-1, prior.mean)), []
    twin, hessian, diagonal = np.zeros_like(point.dense), prior.dense_precision.copy(), prior.table_precision
    for rows, values in zip(data, logits, strict=True):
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
        for rows, second in zip(data, curvatures, strict=True):
            product = product.plus(1, rows.gradient(second * rows.logits(direction)))
        return Point(product.dense + twin * direction.dense, product.table)

    def preconditioned(residual: Point) -> Point:
        return Point(np.einsum("kij,jk->ik", inverse, residual.dense), residual.table / diagonal)

    def penalty(at: Point) -> np.ndarray:
        offset = at.plus(-1, prior.mean)
        return (offset.dot(prior.times(offset)) + (twin * at.dense**2).sum(axis=0)) / 2

    inverse, to_bounds = _active_set(hessian, gradient.dense, point.dense, signs)
    start = Point(to_bounds, np.zeros_like(point.table))
    move = _conjugate_gradients(hessian_times, preconditioned, gradient, start)
    move = Point(move.dense, np.clip(move.table, -_LONGEST_MOVE, _LONGEST_MOVE))

    # A backtracking line search, in which each regression has a step length of its own.
    old_losses = [rows.loss(values) for rows, values in zip(data, logits, strict=True)]
    before, lengths = penalty(point) + sum(old_losses), np.ones(len(hessian))
    for _ in range(_BACKTRACKS):
        new = point.plus(lengths, move).projected(signs)
        losses = [rows.loss(rows.logits(new)) for rows in data]
        decrease = before - penalty(new) - sum(losses)
        worse = ~(decrease > -1e-6 * before)  # The sums are not exact.
        if not worse.any():
            break
        lengths = np.where(worse, lengths / 3, lengths)
    return Step(
        Gaussian(point.where(worse, new), hessian, diagonal),
        np.where(worse, 0, decrease),
        np.where(worse, old_losses[0], losses[0]),
    )


def _conjugate_gradients(
    hessian_times: Callable[[Point], Point],
    preconditioned: Callable[[Point], Point],
    gradient: Point,
    move: Point,
) -> Point:
    """Improves `move` as a solution of H move = -gradient, for all K regressions in each pass of the rows."""
    residual = Point(-gradient.dense, -gradient.table)
    if move.dense.any():
        residual = residual.plus(-1, hessian_times(move))
    direction, last_norm = move, np.inf
    for _ in range(_CONJUGATE_STEPS):
        guess = preconditioned(residual)
        norm = guess.dot(residual) + 1e-30
        direction, last_norm = guess.plus(norm / last_norm, direction), norm
        product = hessian_times(direction)
        length = norm / (direction.dot(product) + 1e-20)
        move, residual = move.plus(length, direction), residual.plus(-length, product)
    return move


def _dense_hessian(dense: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """[K, D, D] X' diag(curvature) X from a sample of the rows. All rows bound the diagonal from below."""
    (count, width), tasks = dense.shape, curvature.shape[1]
    stride = max(1, count // max(int(_HESSIAN_WORK / (tasks * width**2)), 30 * width))
    sample, roots = np.ascontiguousarray(dense[::stride]), np.sqrt(stride * curvature[::stride])
    hessian = np.array([(scaled := sample * root[:, None]).T @ scaled for root in roots.T], np.float64)
    # The sample may miss a rarely used column. The 1e-5 keeps the matrix positive definite despite rounding.
    exact, sampled = (np.square(dense).T @ curvature).T, np.einsum("kii->ki", hessian)
    return hessian + (np.maximum(exact - 2 * sampled, 0) + 1e-5 * exact)[:, None] * np.eye(width)


def _active_set(
    hessian: np.ndarray, gradient: np.ndarray, values: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the dense coefficients that their signs will hold at 0, by solving the step for that block alone.

    With H = R'R, minimising g'd + d'Hd / 2 within bounds is the bounded least squares |R d + R'^-1 g|.

    Returns:
        [K, D, D] the inverse Hessian of the free coefficients, and [D, K] the move that takes the rest to 0.
    """
    inverse, to_bounds = np.zeros_like(hessian), np.zeros_like(values)
    for k, (matrix, sign) in enumerate(zip(hessian, signs.T, strict=True)):
        free = np.ones(len(sign), bool)
        if sign.any():
            root = linalg.cholesky(matrix)
            bounds = np.where(sign > 0, -values[:, k], -np.inf), np.where(sign < 0, -values[:, k], np.inf)
            target = -linalg.solve_triangular(root, gradient[:, k], trans="T")
            free = optimize.lsq_linear(root, target, bounds, "bvls").active_mask == 0
        inverse[k][np.ix_(free, free)] = np.linalg.inv(matrix[np.ix_(free, free)])
        to_bounds[~free, k] = -values[~free, k]
    return inverse, to_bounds
