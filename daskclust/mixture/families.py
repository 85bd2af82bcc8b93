"""The four kinds of covariance. As in scikit-learn, `factor @ factor.T` is the precision."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..errors import InputError
from ..numeric.jit import Array
from .densities import LARGEST_SQUARE, Gaussians, diagonal, triangular

_EPSILON = np.finfo(np.float64).eps


class Mixture(NamedTuple):
    """A mixture's parameters, in float64."""

    weights: Array
    means: Array
    covariances: Array
    factors: Array


class CollapseError(InputError):
    """A covariance is singular, and nothing regularises it."""

    def __init__(self, component: int | None) -> None:
        super().__init__(component)
        self.component = component

    def __str__(self) -> str:
        which = "The tied covariance" if self.component is None else f"Component {self.component}"
        return (
            f"{which} collapsed: its rows are too few, equal or collinear, so its empirical "
            "covariance is ill-defined. Set reg_covar above 0, or use fewer components."
        )


def _upper_factor(covariance: Array) -> Array | None:
    """The precision's upper triangular factor, or None if rounding makes it singular."""
    lower, failed = lapack.dpotrf(covariance, lower=True, clean=True)
    if failed or (lower.diagonal() ** 2 <= 64 * _EPSILON * covariance.diagonal()).any():
        return None
    return np.asarray(lapack.dtrtri(lower, lower=True)[0].T)


class Family(ABC):
    """What differs between kinds of covariance."""

    def __init__(self, k: int, d: int) -> None:
        self.k, self.d = k, d

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of covariances, precisions and factors."""

    @property
    @abstractmethod
    def second_shape(self) -> tuple[int, int, int]:
        """The shape of a summary's second moments."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free values in the covariances."""

    @abstractmethod
    def covariances(self, second: Array, pull: Array, shift: Array, weights: Array) -> Array:
        """Covariances from the scatter `second - pull ⊗ shift - shift ⊗ pull`."""

    @abstractmethod
    def factorise(self, covariances: Array, means: Array, reg: float) -> Array:
        """Regularise covariances in place, and return their factors."""

    @abstractmethod
    def invert(self, precisions: Array) -> Array | None:
        """Covariances from given precisions, or None if those are not positive definite."""

    @abstractmethod
    def precisions(self, factors: Array) -> Array:
        """The inverses of the covariances."""

    @abstractmethod
    def variances(self, mixture: Mixture) -> Array:
        """Each component's variance in each feature, (k, d)."""

    @abstractmethod
    def whiten(self, mixture: Mixture, vectors: Array) -> Array:
        """Bound the whitened size of a vector for each component, with no cancellation, (k, d)."""

    @abstractmethod
    def colour(self, mixture: Mixture, c: int, noise: Array) -> Array:
        """Give standard normal rows the covariance of component c."""

    @abstractmethod
    def _layout(self, mixture: Mixture, dtype: Any) -> tuple[tuple[Array, ...], Array, Array]:
        """The triangular and diagonal parts of `Gaussians`, and each factor's diagonal."""

    @abstractmethod
    def merge_losses(self, mixture: Mixture, i: Array, j: Array) -> Array:
        """The log-likelihood a row that pooling each pair of components loses by its spread."""

    def lay_out(self, mixture: Mixture, dtype: Any) -> Gaussians:
        """The mixture as the kernels take it."""
        (centres, factors, offsets), diagonals, pivots = self._layout(mixture, dtype)
        with np.errstate(divide="ignore"):
            constants = np.log(mixture.weights) + np.log(pivots).sum(axis=-1)
        constants = (constants - self.d / 2 * np.log(2 * np.pi)).astype(dtype)
        largest = constants.dtype.type(LARGEST_SQUARE[constants.dtype])
        return Gaussians(centres, factors, offsets, diagonals, constants, largest)

    def suits_float32(self, mixture: Mixture) -> bool:
        """Whether float32 rounding stays far below the narrowest spread of every component."""
        spreads = np.sqrt(self.variances(mixture))
        in_range = spreads.min() > 1e-6 and spreads.max() < 1e9
        return bool(in_range and self.whiten(mixture, spreads).max() < 100)


def _pooling(mixture: Mixture, i: Array, j: Array) -> tuple[Array, Array, Array]:
    """For pairs of components: their weight, the first's share of it, and their scaled gap."""
    total = mixture.weights[i] + mixture.weights[j]
    share = mixture.weights[i] / total
    return (
        total,
        share,
        (mixture.means[i] - mixture.means[j]) * np.sqrt(share * (1 - share))[:, None],
    )


class Full(Family):
    """A matrix for each component."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.k, self.d, self.d

    @property
    def second_shape(self) -> tuple[int, int, int]:
        return self.k, self.d, self.d

    @property
    def n_parameters(self) -> int:
        return self.second_shape[0] * self.d * (self.d + 1) // 2

    def covariances(self, second: Array, pull: Array, shift: Array, weights: Array) -> Array:
        return self._scatter(second, np.einsum("ki,kj->kij", pull, shift)) / weights[:, None, None]

    def _scatter(self, upper: Array, cross: Array) -> Array:
        half = upper * (1 - np.eye(self.d) / 2) - cross
        return np.asarray(half + half.swapaxes(-1, -2))

    def factorise(self, covariances: Array, means: Array, reg: float) -> Array:
        factors = np.empty((len(self._stack(covariances)), self.d, self.d))
        on_diagonal = np.eye(self.d, dtype=bool)
        for c, covariance in enumerate(self._stack(covariances)):
            variances = np.maximum(covariance.diagonal(), 0)
            if reg == 0 and (variances <= (16 * _EPSILON * means[c]) ** 2).any():
                raise CollapseError(c if covariances.ndim == 3 else None)
            # Beside huge variances `reg` is lost in rounding, so add the least that is not.
            for nudge in (0, *10.0 ** np.arange(-13, 2)):
                covariance[on_diagonal] = variances * (1 + nudge) + reg
                if (factor := _upper_factor(covariance)) is not None:
                    break
                if reg == 0:
                    raise CollapseError(c if covariances.ndim == 3 else None)
            factors[c] = factor
        return factors.reshape(covariances.shape)

    def _stack(self, matrices: Array) -> Array:
        return matrices.reshape(-1, self.d, self.d)

    def invert(self, precisions: Array) -> Array | None:
        factors = [_upper_factor(precision) for precision in self._stack(precisions)]
        symmetric = np.allclose(precisions, precisions.swapaxes(-1, -2))
        if not symmetric or any(factor is None for factor in factors):
            return None
        return self.precisions(np.array(factors)).reshape(precisions.shape)

    def precisions(self, factors: Array) -> Array:
        return np.asarray(factors @ factors.swapaxes(-1, -2))

    def variances(self, mixture: Mixture) -> Array:
        return np.broadcast_to(mixture.covariances.diagonal(0, -1, -2), mixture.means.shape)

    def whiten(self, mixture: Mixture, vectors: Array) -> Array:
        return np.sqrt((vectors[:, None] ** 2 @ mixture.factors**2)[:, 0])

    def colour(self, mixture: Mixture, c: int, noise: Array) -> Array:
        stack = self._stack(mixture.covariances)
        return np.asarray(noise @ np.linalg.cholesky(stack[c % len(stack)]).T)

    def _layout(self, mixture: Mixture, dtype: Any) -> tuple[tuple[Array, ...], Array, Array]:
        parts = triangular(mixture.means, mixture.factors, dtype)
        return parts, np.empty((0, self.d, 3), dtype), mixture.factors.diagonal(0, 1, 2)

    def merge_losses(self, mixture: Mixture, i: Array, j: Array) -> Array:
        own = -2 * np.log(mixture.factors.diagonal(0, 1, 2)).sum(axis=1)
        total, share, gaps = _pooling(mixture, i, j)
        matrices = mixture.covariances
        pooled = [
            np.linalg.slogdet(s * matrices[a] + (1 - s) * matrices[b] + np.outer(gap, gap))[1]
            for a, b, s, gap in zip(i, j, share, gaps, strict=True)
        ]
        return np.asarray(total * (pooled - share * own[i] - (1 - share) * own[j]) / 2)


class Tied(Full):
    """One matrix for all components."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.d, self.d

    @property
    def second_shape(self) -> tuple[int, int, int]:
        return 1, self.d, self.d

    def covariances(self, second: Array, pull: Array, shift: Array, weights: Array) -> Array:
        return np.asarray(self._scatter(second[0], pull.T @ shift) / weights.sum())

    def _origin(self, mixture: Mixture) -> Array:
        return np.asarray(mixture.means[mixture.weights.argmax()])

    def _layout(self, mixture: Mixture, dtype: Any) -> tuple[tuple[Array, ...], Array, Array]:
        # Whiten each row once, and measure plain distances to the whitened means.
        origin, factor = self._origin(mixture), mixture.factors
        means = (mixture.means - origin) @ factor
        parts = triangular(origin[None], factor[None], dtype)
        return parts, diagonal(means, np.ones_like(means), dtype), factor.diagonal()

    def suits_float32(self, mixture: Mixture) -> bool:
        near = self.whiten(mixture, mixture.means - self._origin(mixture)).max() < 300
        return bool(near) and super().suits_float32(mixture)

    def merge_losses(self, mixture: Mixture, i: Array, j: Array) -> Array:
        total, _, gaps = _pooling(mixture, i, j)
        return np.asarray(np.log1p(total * ((gaps @ mixture.factors) ** 2).sum(axis=1)) / 2)


class Diagonal(Family):
    """A variance for each component and feature."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.k, self.d

    @property
    def second_shape(self) -> tuple[int, int, int]:
        return self.k, 1, self.d

    @property
    def n_parameters(self) -> int:
        return int(np.prod(self.shape))

    def _pool_features(self, variances: Array) -> Array:
        return variances

    def _per_feature(self, values: Array) -> Array:
        return np.broadcast_to(values.reshape(len(values), -1), (len(values), self.d))

    def covariances(self, second: Array, pull: Array, shift: Array, weights: Array) -> Array:
        return self._pool_features(
            np.maximum(second[:, 0] - 2 * pull * shift, 0) / weights[:, None]
        )

    def factorise(self, covariances: Array, means: Array, reg: float) -> Array:
        collapsed = covariances <= self._pool_features((16 * _EPSILON * means) ** 2)
        if reg == 0 and collapsed.any():
            raise CollapseError(int(np.argwhere(collapsed)[0, 0]))
        covariances += reg
        return np.asarray(1 / np.sqrt(covariances))

    def invert(self, precisions: Array) -> Array | None:
        return 1 / precisions if (precisions > 0).all() else None

    def precisions(self, factors: Array) -> Array:
        return factors**2

    def variances(self, mixture: Mixture) -> Array:
        return self._per_feature(mixture.covariances)

    def whiten(self, mixture: Mixture, vectors: Array) -> Array:
        return np.asarray(np.abs(vectors) * self._per_feature(mixture.factors))

    def colour(self, mixture: Mixture, c: int, noise: Array) -> Array:
        return np.asarray(noise * np.sqrt(mixture.covariances[c]))

    def _layout(self, mixture: Mixture, dtype: Any) -> tuple[tuple[Array, ...], Array, Array]:
        factors = self._per_feature(mixture.factors)
        none = np.empty((0, 0), dtype), np.empty((0, 0, 0, 0), dtype), np.empty((0, 0), dtype)
        return none, diagonal(mixture.means, factors, dtype), factors

    def merge_losses(self, mixture: Mixture, i: Array, j: Array) -> Array:
        total, share, gaps = _pooling(mixture, i, j)
        own, share = self.variances(mixture), share[:, None]
        pooled = self._per_feature(
            self._pool_features(share * own[i] + (1 - share) * own[j] + gaps**2)
        )
        change = np.log(pooled) - share * np.log(own[i]) - (1 - share) * np.log(own[j])
        return np.asarray(total * change.sum(axis=1) / 2)


class Spherical(Diagonal):
    """One variance for each component."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.k,)

    def _pool_features(self, variances: Array) -> Array:
        return np.asarray(variances.mean(axis=1))


FAMILIES: dict[str, type[Family]] = {
    "full": Full,
    "tied": Tied,
    "diag": Diagonal,
    "spherical": Spherical,
}
