"""The exact nearest centre of each row, at the speed of float32.

Rows are screened in float32, relative to a point among the centres. Each screened square
has a proven error bound, and only rows whose best centres lie within it of each other are
measured again in float64. So the label is that of `squared_distance`, ties going to the
lower index, whichever route finds it.

Few features go through `_screen_narrow`, a row to a lane. Many go through `_screen_wide`,
a centre to a lane, which can also leave the lower bounds of Elkan's method.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import simd
from .distances import own_squared_distances, squared_distance
from .jit import Array, frozen, kernel, step
from .simd import LANES, load, maximum, minimum, splat, store
from .tiles import (
    TILE_HEIGHT,
    add_squared_difference,
    aligned_zeros,
    dot_products,
    fetch_row,
    round_up,
    stage_columns,
)

_WIDE_TILE = 8 * TILE_HEIGHT

_ROUNDOFF = 2.0**-24
DOWN, UP = np.float32(1 - 4 * _ROUNDOFF), np.float32(1 + 4 * _ROUNDOFF)
_ZERO, _ONE, _INF = np.float32(0), np.float32(1), np.float32(np.inf)
_UNDERFLOW, _OVERFLOW = np.float32(1e-32), np.float32(1e32)
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Screen(NamedTuple):
    """Centres laid out for screening, with one task's working space.

    A true square, times scale², is within `relative * s + slack * |staged row|²` of its
    screened value s.
    """

    centres: Array  # (k, d) float64
    origin: Array
    scale: Any  # A power of two. Like the origin, in a precision that holds a row exactly.
    staged: Array  # (centres - origin) * scale in float32, padded
    panels: Array  # -2 * staged, a centre to a lane
    norms: Array  # |staged|², infinite in the padding
    relative: np.float32
    slack: np.float32
    tile: Array
    scores: Array
    margins: Array  # for each row of the wide tile, |staged row|² and its multiple by slack
    slots: Array  # which row is in each place of the wide tile


class Bounds(NamedTuple):
    """What is known of each row. Distances are in the screen's scale."""

    labels: Array
    gaps: Array  # At most (distance to any other centre) - (distance to its own).
    # Elkan's bounds, or empty. Lower bounds are stored plus the centre's `travel` at the
    # time, so that a centre's move updates one number rather than one in every row.
    upper: Array
    lower: Array
    travel: Array


def new_bounds(n_rows: int, travel: Array, per_centre: bool = False) -> Bounds:
    """Bounds that know nothing yet. `travel` is shaped like the screen's norms."""
    tracked = n_rows if per_centre else 0
    return Bounds(
        np.full(n_rows, -1, np.int32),
        np.zeros(n_rows, np.float32),
        np.zeros(tracked, np.float32),
        aligned_zeros((tracked, len(travel)), np.float32),
        travel,
    )


def is_wide(k: int, d: int) -> bool:
    """Whether rows go faster with a centre to a lane than with a row to a lane."""
    return d > 24 and k * d > 2048


def dot_product_error(d: int) -> tuple[float, float]:
    """The `relative` and `slack` of a square screened by a float32 dot product.

    The product errs by d * roundoff * |row| * |point|, and |point| is at most |row| + distance.
    """
    return 1.5 * (d + 16) * _ROUNDOFF, 3.5 * (d + 16) * _ROUNDOFF


def choose_frame(points: Array, row_dtype: Any) -> tuple[Array, Any]:
    """An origin among the points, and a power of two that brings their spread near 1."""
    # Medians, so that one remote point does not cost the others their precision.
    few = points[:: len(points) // 16 + 1].astype(np.float64, copy=False)
    origin = np.sort(few, axis=0)[len(few) // 2]
    spread = np.sort(np.abs(few - origin).max(axis=1))[len(few) // 2]
    exact, reach = (np.float64, 1000) if row_dtype == np.float64 else (np.float32, 120)
    scale = exact(2.0 ** -min(max(math.frexp(spread)[1], -reach), reach))
    return np.clip(origin, -(2.0**reach), 2.0**reach).astype(exact), scale


def new_screen(centres: Array, row_dtype: Any) -> Screen:
    """Lay out float64 centres for screening rows of a dtype."""
    k, d = centres.shape
    width = round_up(k, LANES)
    if not is_wide(k, d):
        # Differences err by the staging of the row; the square's own rounding is relative.
        relative, slack = (d + 16) * _ROUNDOFF + 2.0**-16, 2.0**-30
        shapes = (width, d), (0, 0, 0), (d, LANES), (4, LANES)
    else:
        relative, slack = dot_product_error(d)
        padded = round_up(d, LANES)
        shapes = (k, padded), (width // LANES, d, LANES), (_WIDE_TILE, padded), (_WIDE_TILE, width)
    staged, panels, tile, scores = (aligned_zeros(shape, np.float32) for shape in shapes)
    staged[k:] = np.inf
    origin, scale = choose_frame(centres, row_dtype)
    screen = Screen(
        np.full((k, d), np.nan),
        origin,
        scale,
        staged,
        panels,
        np.full(width, _INF),
        np.float32(relative),
        np.float32(slack),
        tile,
        scores,
        np.zeros((3, _WIDE_TILE), np.float32),
        np.zeros(_WIDE_TILE, np.uint32),
    )
    move_centres(screen, frozen(centres), np.empty(k, np.float32))
    return screen


@kernel
def move_centres(screen: Screen, centres: Array, drifts: Array) -> None:
    """Put new centres in the screen, and find at most how far each has moved."""
    for j in range(len(centres)):
        moved = squared_distance(centres, j, screen.centres, j)
        drifts[j] = np.float32(np.sqrt(moved) * screen.scale) * UP
        if moved == 0:
            continue
        norm = 0.0
        for f in range(centres.shape[1]):
            screen.centres[j, f] = centres[j, f]
            value = np.float32((centres[j, f] - screen.origin[f]) * screen.scale)
            screen.staged[j, f] = value
            norm += np.float64(value) ** 2
            if len(screen.panels):
                screen.panels[j // LANES, f, j % LANES] = -2 * value
        screen.norms[j] = norm


@step
def _margin(screen: Screen, norm: np.float32) -> np.float32:
    return screen.slack * norm + _UNDERFLOW if norm < _OVERFLOW else _INF


@step
def _at_most(screen: Screen, squares: Any, margin: Any) -> Any:
    """Upper bounds on the distances whose screened squares are given."""
    return simd.sqrt(simd.multiply_add(squares, splat(_ONE + screen.relative), margin))


@step
def _at_least(screen: Screen, squares: Any, margin: Any) -> Any:
    """Lower bounds likewise, finite so that a centre's move can wear them down."""
    lowered = squares * splat(_ONE - screen.relative) - margin
    return simd.sqrt(minimum(maximum(lowered, splat(_ZERO)), splat(_OVERFLOW)))


@step
def _rank(squares: Any, centre: int, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    """Enter one more centre in each lane's top two."""
    label = simd.select(squares < best, splat(np.float32(centre)), label)
    return minimum(squares, best), minimum(maximum(best, squares), second), label


@step
def _screen_narrow(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    """Label up to `LANES` queued rows by direct differences."""
    tile, staged, found = screen.tile, screen.staged, screen.scores
    k, d = screen.centres.shape
    stage_columns(rows, queue, screen.origin, screen.scale, tile, 0)
    best = second = splat(_INF)
    label = norm = splat(_ZERO)
    for j in range(0, k, 4):
        s0 = s1 = s2 = s3 = splat(_ZERO)
        c0, c1, c2, c3 = staged[j], staged[j + 1], staged[j + 2], staged[j + 3]
        for f in range(d):
            values = load(tile, f * LANES)
            s0 = add_squared_difference(c0[f], values, s0)
            s1 = add_squared_difference(c1[f], values, s1)
            s2 = add_squared_difference(c2[f], values, s2)
            s3 = add_squared_difference(c3[f], values, s3)
        best, second, label = _rank(s0, j, best, second, label)
        best, second, label = _rank(s1, j + 1, best, second, label)
        best, second, label = _rank(s2, j + 2, best, second, label)
        best, second, label = _rank(s3, j + 3, best, second, label)
    for f in range(d):
        norm = add_squared_difference(_ZERO, load(tile, f * LANES), norm)
    margin = simd.multiply_add(norm, splat(screen.slack), splat(_UNDERFLOW))
    store(found, 0, label)
    store(found, LANES, _at_least(screen, second, margin) - _at_most(screen, best, margin))
    for t in range(len(queue)):
        i, winner, gap = queue[t], np.int32(found[0, t]), found[1, t]
        if not gap > 0:
            nearest, gap = np.inf, _ZERO
            for j in range(k):
                square = squared_distance(rows, i, screen.centres, j)
                if square < nearest:
                    nearest, winner = square, np.int32(j)
        bounds.labels[i], bounds.gaps[i] = winner, gap


@step
def _stage_rows(rows: Array, picks: Array, screen: Screen) -> None:
    """Put the picked rows in the wide tile."""
    origin = screen.origin
    for t, i in enumerate(picks):
        row, staged = rows[i], screen.tile[t]
        for f in range(len(row)):
            staged[f] = (origin.dtype.type(row[f]) - origin[f]) * screen.scale
    for t in range(len(picks)):
        staged, sums = screen.tile[t], splat(_ZERO)
        for f in range(0, len(staged), LANES):
            values = load(staged, f)
            sums = simd.multiply_add(values, values, sums)
        norm = simd.total(sums)
        screen.margins[0, t], screen.margins[1, t] = norm, _margin(screen, norm)


@step
def _choose(rows: Array, i: int, lows: Array, upper: np.float32, screen: Screen) -> int:
    """Find the nearest centre, given a lower bound for each and the least upper bound."""
    k, winner, nearest = len(screen.centres), -1, -1.0
    for first in range(0, k, LANES):
        open_lanes = simd.failing(load(lows, first) > splat(upper))
        while open_lanes:
            j = first + simd.lowest_bit(open_lanes)
            open_lanes &= open_lanes - 1
            if winner < 0:
                winner = j
            elif j < k:
                if nearest < 0:
                    nearest = squared_distance(rows, i, screen.centres, winner)
                square = squared_distance(rows, i, screen.centres, j)
                if square < nearest:
                    nearest, winner = square, j
    return winner


@step
def _record(i: int, winner: int, lows: Array, upper: np.float32, bounds: Bounds) -> None:
    """Store a row's label, and what `lows` and `upper` prove about it."""
    others, tracked = splat(_INF), len(bounds.lower) > 0
    for first in range(0, len(lows), LANES):
        values = load(lows, first)
        if tracked:
            store(bounds.lower[i], first, (values + load(bounds.travel, first)) * splat(DOWN))
        if first <= winner < first + LANES:
            lanes = load(_LANE_NUMBERS, 0) - splat(np.float32(winner - first))
            values = simd.select(lanes * lanes < splat(_ONE), splat(_INF), values)
        others = minimum(values, others)
    if tracked:
        bounds.upper[i], bounds.lower[i, winner] = upper, _INF
    bounds.labels[i], bounds.gaps[i] = winner, simd.least(others) - upper


@step
def _screen_wide(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    """Label the queued rows by |row|² - 2 row·centre + |centre|²."""
    _stage_rows(rows, queue, screen)
    dot_products(screen.tile, len(queue), screen.panels, screen.scores)
    for t in range(len(queue)):
        lows, best = screen.scores[t], splat(_INF)
        norm, margin = splat(screen.margins[0, t]), splat(screen.margins[1, t])
        for first in range(0, len(lows), LANES):
            squares = load(lows, first) + load(screen.norms, first) + norm
            best = minimum(squares, best)
            store(lows, first, _at_least(screen, squares, margin))
        upper = simd.least(_at_most(screen, best, margin))
        _record(queue[t], _choose(rows, queue[t], lows, upper, screen), lows, upper, bounds)


@step
def _measure(screen: Screen, slot: int, centre: int) -> tuple[np.float32, np.float32]:
    """Bound the distance from one staged row to one centre, from below and above."""
    row, staged, sums = screen.tile[slot], screen.staged[centre], splat(_ZERO)
    for f in range(0, len(row), LANES):
        difference = load(row, f) - load(staged, f)
        sums = simd.multiply_add(difference, difference, sums)
    square, margin = simd.total(sums), screen.margins[1, slot]
    if not square < _OVERFLOW:
        return _ZERO, _INF
    error = square * screen.relative + margin
    return np.sqrt(max(square - error, _ZERO)), np.sqrt(square + error)


@step
def _settled_by_bounds(i: int, bounds: Bounds) -> bool:
    """Test a row against its bound for each centre, without reading the row."""
    lower, others = bounds.lower[i], splat(_INF)
    for first in range(0, len(lower), LANES):
        others = minimum(load(lower, first) - load(bounds.travel, first), others)
    bounds.gaps[i] = simd.least(others) * DOWN - bounds.upper[i]
    return bounds.gaps[i] > 0


@step
def _settled_by_few(rows: Array, i: int, slot: int, screen: Screen, bounds: Bounds) -> bool:
    """Measure a staged row against the centres that its bounds leave open, if they are few."""
    k, lower, travel = len(screen.centres), bounds.lower[i], bounds.travel
    own = winner = bounds.labels[i]
    winner_low, upper = screen.margins[2, slot], bounds.upper[i]
    n_open = 0
    for first in range(0, k, LANES):
        lows = load(lower, first) - load(travel, first)
        n_open += simd.count_bits(simd.failing(lows > splat(upper * UP)))
    if n_open * 6 > len(lower):
        return False
    for first in range(0, k, LANES):
        lows = load(lower, first) - load(travel, first)
        open_lanes = simd.failing(lows > splat(upper * UP))
        while open_lanes:
            j = first + simd.lowest_bit(open_lanes)
            open_lanes &= open_lanes - 1
            if j >= k or j == own:
                continue
            low, high = _measure(screen, slot, j)
            if high < winner_low:
                lower[winner] = (winner_low + travel[winner]) * DOWN
                winner, winner_low, upper = j, low, high
            elif low > upper:
                lower[j] = (low + travel[j]) * DOWN
            else:
                return False
    bounds.labels[i], bounds.upper[i], lower[winner] = winner, upper, _INF
    _settled_by_bounds(i, bounds)
    return True


@kernel
def _relabel_narrow(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    # The CPU foresees short rows by itself, if it gets them all.
    fetch = rows.shape[1] > (4 if len(queue) < len(rows) else 24)
    for start in range(0, len(queue), LANES):
        if fetch:
            for i in queue[start + LANES : start + 2 * LANES]:
                fetch_row(rows, i)
        _screen_narrow(rows, queue[start : start + LANES], screen, bounds)


@kernel
def _relabel_wide(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    for start in range(0, len(queue), _WIDE_TILE):
        _screen_wide(rows, queue[start : start + _WIDE_TILE], screen, bounds)


@kernel
def prune(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> int:
    """Relabel the queued rows that Elkan's bounds make cheap, and keep the others queued."""
    picks, n_picked, n_left = screen.slots, 0, 0
    for position, i in enumerate(queue):
        if position + 4 < len(queue):
            fetch_row(bounds.lower, queue[position + 4])
        if not _settled_by_bounds(i, bounds):
            fetch_row(rows, i)
            picks[n_picked] = i
            n_picked += 1
        if n_picked == 16 or position == len(queue) - 1:
            # In phases, so that the CPU overlaps one row's waits with the next row's work.
            _stage_rows(rows, picks[:n_picked], screen)
            for t, pick in enumerate(picks[:n_picked]):
                screen.margins[2, t], bounds.upper[pick] = _measure(screen, t, bounds.labels[pick])
            for t, pick in enumerate(picks[:n_picked]):
                if not _settled_by_few(rows, pick, t, screen, bounds):
                    queue[n_left] = pick
                    n_left += 1
            n_picked = 0
    return n_left


def relabel(rows: Array, queue: Array, screen: Screen, bounds: Bounds) -> None:
    """Find the nearest centre of each row whose number, a uint32, is in the queue."""
    route = _relabel_wide if len(screen.panels) else _relabel_narrow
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
