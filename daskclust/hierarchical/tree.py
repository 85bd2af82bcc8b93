"""The tree over weighted leaves, and its cuts."""

import numpy as np
from scipy.cluster.hierarchy import maxdists

from ..numeric.jit import Array, frozen, kernel
from ..numeric.linkage import CENTROID, LINKAGES, WARD, agglomerate, as_matrix, flatten
from ..numeric.sampling import in_lexical_order
from ..numeric.spaces import Space
from .divisive import divide


def build(
    leaves: Array, weights: Array, linkage: str, strategy: str, p: float, space: Space
) -> tuple[Array, Array]:
    """SciPy's linkage matrix over embedded leaves, and the weight under each merge."""
    kind, n_merges = LINKAGES[linkage], len(leaves) - 1
    if strategy == "divisive":
        pairs, heights = divide(leaves, weights)
    else:
        pairs, heights = agglomerate(leaves, weights, kind, n_merges, p, not space.on_sphere)
    if kind <= CENTROID:
        heights = np.sqrt(heights * (2 if kind == WARD else 1))
    elif space.on_sphere:
        heights = space.distance(heights)
    if kind != CENTROID:
        heights = np.maximum.accumulate(heights)  # Rounding must not pass for an inversion.
    return as_matrix(pairs, heights, weights)


def merges_made(matrix: Array, n_clusters: int | None, threshold: float | None) -> Array:
    """Flag the merges that a cut keeps: all but the last few, or those wholly below a height."""
    if n_clusters is not None:
        return np.arange(len(matrix)) <= len(matrix) - n_clusters
    return np.asarray(maxdists(matrix) < threshold) if len(matrix) else np.zeros(0, bool)


def cut_leaves(matrix: Array, leaves: Array, merged: Array) -> Array:
    """Each leaf's cluster. Clusters are numbered by their lowest leaf, column by column."""
    clusters = flatten(matrix, merged, len(leaves))
    first = np.unique(clusters[in_lexical_order(leaves)], return_index=True)[1]
    return np.argsort(np.argsort(first)).astype(np.int32)[clusters]


@kernel
def _look_up(leaves: Array, clusters: Array, out: Array) -> None:
    for i, leaf in enumerate(leaves):
        out[i] = clusters[np.uint32(leaf)] if leaf >= 0 else leaf


def clusters_of(leaves: Array, clusters: Array) -> Array:
    """From each row's leaf to its cluster. A skipped row keeps its label."""
    out = np.empty(len(leaves), np.int32)
    _look_up(frozen(leaves), frozen(clusters), out)
    return out
