"""The exact nearest centre of each row, at the speed of float32.

Rows are screened in float32, relative to a point among the centres. Each screened square
has a proven error bound, and only rows whose best centres lie within it of each other are
measured again in float64. So the label is that of `squared_distance`, ties going to the
lower index, whichever route finds it.
"""

import numpy as np

from .distances import own_squared_distances
from .jit import Array, frozen
from .narrow import relabel_narrow
from .screen import (
    Bounds,
    Screen,
    new_bounds,
    new_screen,
)
from .wide import relabel_wide


def relabel(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    """Find the nearest centre of each row whose number, a uint32, is in the queue."""
    route = relabel_wide if len(screen.panels) else relabel_narrow
    route(frozen(rows), queue, screen, bounds)


def nearest_bounds(rows: Array, centres: Array) -> Bounds:
    """Find every row's nearest centre, and its gap to the others."""
    screen = new_screen(centres, rows.dtype)
    bounds = new_bounds(len(rows), np.zeros_like(screen.norms))
    relabel(rows, np.arange(len(rows), dtype=np.uint32), screen, bounds)
    return bounds


def nearest_labels(rows: Array, centres: Array) -> Array:
    """Label every row with its nearest centre."""
    return nearest_bounds(rows, centres).labels


def nearest_squares(rows: Array, centres: Array) -> Array:
    """The squared distance from each row to its nearest centre."""
    return own_squared_distances(rows, nearest_labels(rows, centres), centres)
