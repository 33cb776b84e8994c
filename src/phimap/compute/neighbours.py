"""Nearest neighbours, and the split of rows into blocks of near ones."""

import threading
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from phimap.compute.jit import fused

_LEAF = 192
_LEVELS_IN_CACHE = 7  # The rows under a node this many levels above the leaves fit the cache.
_FARTHEST = float(np.finfo(np.float32).max)
AXIS_ROWS, AXIS_STEPS = 512, 8
"""The sample on which the main axis of a block is found, and the steps of power iteration."""
MOST_ROWS_SEARCHED = 65_536
"""For one query in one tree. In many columns an exact search would read nearly every row."""
MOST_VALUES_COPIED = 10**8
"""Into a tree's leaves. The copy speeds the search, but doubles the memory that the rows take."""


def split_rows(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Split row numbers into even blocks of at most `most` near rows, along the main axes."""
    blocks, rows = [], np.ascontiguousarray(rows)
    pending = [(np.arange(len(rows)), -(-len(rows) // most))]
    while pending:
        members, n_blocks = pending.pop()
        if n_blocks <= 1:
            blocks.append(members)
            continue
        half = n_blocks // 2
        first = _smallest(_along_main_axis(rows, members), len(members) * half // n_blocks)
        pending += [(members[~first], n_blocks - half), (members[first], half)]
    return blocks


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Mark the `count` smallest values; among equal ones, the earliest."""
    bar = np.partition(values, count)[count]
    marked = values < bar
    marked[np.flatnonzero(values == bar)[: count - marked.sum()]] = True
    return marked


@fused
def _along_main_axis(rows: Any, members: Any) -> Any:
    d, step = rows.shape[1], -(-len(members) // AXIS_ROWS)
    n = -(-len(members) // step)
    sample, largest = np.empty((d, n)), 0.0
    for c in range(d):
        mean = 0.0
        for i in range(n):
            sample[c, i] = rows[members[i * step], c]
            mean += sample[c, i]
        for i in range(n):
            sample[c, i] -= mean / n
            largest = max(largest, abs(sample[c, i]))
    largest = largest if largest > 0 else 1.0
    # Power iteration from a fixed, lopsided start, so that rounding never decides a tie.
    axis, along = np.empty(d), np.empty(len(members))
    for c in range(d):
        axis[c] = np.sqrt(c + 1)
    for _ in range(AXIS_STEPS):
        along[:n] = 0
        for c in range(d):
            for i in range(n):
                along[i] += sample[c, i] * (axis[c] / largest)
        for c in range(d):
            total = 0.0
            for i in range(n):
                total += sample[c, i] * along[i]
            axis[c] = total / largest
    for i in range(len(members)):
        total, row = 0.0, rows[members[i]]
        for c in range(d):
            total += row[c] / largest * axis[c]
        along[i] = total
    return along


def copies_rows(n_rows: int, width: int) -> bool:
    """Say whether the index of so many rows stores a copy of them."""
    return n_rows * width <= MOST_VALUES_COPIED


class _Tree(NamedTuple):
    """What a search reads. Node i has the children 2i+1 and 2i+2."""

    leaves: np.ndarray  # (leaves, d, width)  the rows, by column; one of these two is empty
    uncopied: np.ndarray  # (n, d)
    members: np.ndarray  # (leaves, width)
    low: np.ndarray  # (nodes, d)  bounding boxes
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, members: np.ndarray) -> "_Tree":
        """Lay out the leaves, and bound every node."""
        (n_leaves, width), d, is_copied = members.shape, rows.shape[1], copies_rows(*rows.shape)
        copied = np.empty((n_leaves * is_copied, d, width))
        low, high = [np.empty((n_leaves, d))], [np.empty((n_leaves, d))]
        step = max(1, 2**20 // (d * width))
        for part in (slice(start, start + step) for start in range(0, n_leaves, step)):
            leaves = rows.take(members[part], axis=0, mode="wrap").transpose(0, 2, 1).copy()
            low[0][part], high[0][part] = leaves.min(axis=2), leaves.max(axis=2)
            if is_copied:
                copied[part] = leaves
        while len(low[0]) > 1:
            low.insert(0, np.minimum(low[0][::2], low[0][1::2]))
            high.insert(0, np.maximum(high[0][::2], high[0][1::2]))
        uncopied = np.empty((0, d)) if is_copied else np.ascontiguousarray(rows, float)
        return cls(copied, uncopied, members, np.vstack(low), np.vstack(high))


def _leaf_members(rows: np.ndarray) -> np.ndarray:
    """Halve each node along its widest column, until the leaves are small enough."""
    depth = ((len(rows) - 1) // _LEAF).bit_length()
    # Copies of the first rows fill the tree, so that a whole level is split at once.
    size = -(-len(rows) // 2**depth) * 2**depth
    nodes = _halved(np.ascontiguousarray(rows), size, max(depth - _LEVELS_IN_CACHE, 0))
    for node in nodes:  # The last levels work on a copy of a node's rows, which fits the cache.
        own = rows.take(node, axis=0, mode="wrap")
        node[:] = node[_halved(own, len(own), min(depth, _LEVELS_IN_CACHE)).ravel()]
    return nodes.reshape(2**depth, -1)


def _halved(rows: np.ndarray, size: int, n_levels: int) -> np.ndarray:
    """Give the members of each node at some level of a tree of so many rows."""
    members = np.arange(size, dtype=np.int64)[None]
    for _ in range(n_levels):
        step = max(1, 2**17 // members.shape[1])
        for nodes in (members[start : start + step] for start in range(0, len(members), step)):
            sample = rows.take(nodes[:, :: -(-nodes.shape[1] // 64)], axis=0, mode="wrap")
            widest = sample.var(axis=1).argmax(axis=1)[:, None]
            values = rows.take(nodes * rows.shape[1] + widest, mode="wrap")
            order = np.argpartition(values, nodes.shape[1] // 2, axis=1)
            nodes[:] = np.take_along_axis(nodes, order, axis=1)
        members = members.reshape(2 * len(members), -1)
    return members


class Index:
    """A k-d tree with wide leaves, each laid out by column so that it is scanned with SIMD.

    A small tree stores its leaves so; a large one gathers a leaf from the rows at each visit.
    Distances are compared as float32 and ties go to the lower row number, so that on a grid the
    neighbours depend neither on rounding nor on the shape of the tree.

    The tree grows when it is first searched: a GPU reads only the rows.
    """

    def __init__(self, rows: np.ndarray, members: np.ndarray | None = None) -> None:
        """`members` has a row for each leaf. Numbers past the last row stand for the first ones."""
        if members is not None and (
            members.ndim != 2
            or len(members).bit_count() != 1
            or members.dtype != np.int64
            or members.min() < 0
        ):
            raise ValueError("the neighbour index is not a tree")
        self.rows, self._members, self._lock = rows, members, threading.RLock()
        self._tree: _Tree | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.rows, self.members)

    @property
    def members(self) -> np.ndarray:
        """The rows of each leaf."""
        with self._lock:
            if self._members is None:
                self._members = _leaf_members(self.rows)
            return self._members

    @property
    def tree(self) -> _Tree:
        """What a search reads."""
        with self._lock:
            if self._tree is None:
                self._tree = _Tree.of(self.rows, self.members)
            return self._tree

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Give each query's k nearest row numbers, the nearest first."""
        return nearest([self], queries, k)


def nearest(
    indexes: Sequence[Index], queries: np.ndarray, k: int, most_rows: int = MOST_ROWS_SEARCHED
) -> np.ndarray:
    """Do so over several trees, whose rows are numbered in turn.

    The search visits the nearest leaves first. It is exact unless it has to stop at `most_rows`.
    """
    keys, first = np.full((len(queries), k), np.iinfo(np.int64).max), 0
    for index in indexes:
        if queries.shape[1:] != index.rows.shape[1:]:
            raise ValueError("The queries and the indexed rows have different columns.")
        if len(index.rows) <= _LEAF:  # one leaf needs no search, nor the wait for its compiling
            squared = np.minimum(cdist(queries, index.rows, "sqeuclidean"), _FARTHEST)
            bits = squared.astype(np.float32).view(np.int32).astype(np.int64)
            keys = np.hstack([keys, bits << 32 | first + np.arange(len(index.rows))])
            keys = np.sort(keys, axis=1)[:, k - 1 :: -1].copy()  # falling keys are a max-heap
        else:
            numbers, budget = (first, len(index.rows)), max(most_rows, 8 * k)
            _search(*index.tree, *numbers, budget, np.array(queries, order="C"), keys)
        first += len(index.rows)
    keys.sort(axis=1)
    return keys & 0xFFFFFFFF


@fused
def squared_distances(row: Any, columns: Any, n: int, out: Any) -> None:
    """Write the squared distances from a row to the first n columns of a (d, ·) matrix.

    Subtracting first is right at any distance from the origin, and four coordinates a pass
    bring it close to the speed of a matrix product.
    """
    d = len(row)
    for j in range(n):
        out[j] = 0
    for c in range(d // 4):
        x0, x1, x2, x3 = row[4 * c], row[4 * c + 1], row[4 * c + 2], row[4 * c + 3]
        for j in range(n):
            a, b = columns[4 * c, j] - x0, columns[4 * c + 1, j] - x1
            e, f = columns[4 * c + 2, j] - x2, columns[4 * c + 3, j] - x3
            out[j] += a * a + b * b + e * e + f * f
    for c in range(d - d % 4, d):
        x0 = row[c]
        for j in range(n):
            a = columns[c, j] - x0
            out[j] += a * a


@fused
def _box_distance(query: Any, low: Any, high: Any, node: int) -> float:
    total = 0.0
    for c in range(len(query)):
        gap = max(low[node, c] - query[c], query[c] - high[node, c], 0.0)
        total += gap * gap
    return total


@fused
def _replace_largest(heap: Any, key: int) -> None:
    at, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] > heap[child]
        if heap[child] <= key:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = key


@fused
def _gathered(rows: Any, members: Any, out: Any) -> Any:
    # With the rows in the inner loop, their cache misses overlap. The filling repeats the last.
    for c in range(len(out)):
        for j in range(len(members)):
            out[c, j] = rows[np.uint64(min(members[j], len(rows) - 1)), c]
    return out


@fused
def _search(
    leaves: Any,
    uncopied: Any,
    members: Any,
    low: Any,
    high: Any,
    first_row: int,
    n_rows: int,
    most_rows: int,
    queries: Any,
    keys: Any,
) -> None:
    """Keep, for each query, a max-heap of keys: the distance's float32 bits, then the row."""
    first_leaf, width = len(members) - 1, members.shape[1]
    distances, spare = np.empty(width), np.empty(leaves.shape[1:])
    for q in range(len(queries)):
        query, heap = queries[q], keys[q]
        waiting, reach, left = [(0.0, 0)], _reach(heap), most_rows
        while waiting and left > 0:
            gap, node = heappop(waiting)
            if gap > reach:
                break
            while node < first_leaf:
                a = _box_distance(query, low, high, 2 * node + 1)
                b = _box_distance(query, low, high, 2 * node + 2)
                if max(a, b) <= reach:
                    heappush(waiting, (max(a, b), 2 * node + 1 + (a <= b)))
                gap, node = min(a, b), 2 * node + 1 + (a > b)
                if gap > reach:
                    break
            if gap > reach:
                continue
            leaf = node - first_leaf
            columns = leaves[leaf] if len(leaves) else _gathered(uncopied, members[leaf], spare)
            squared_distances(query, columns, width, distances)
            for j in range(width):
                if distances[j] <= reach and members[leaf, j] < n_rows:
                    key = np.int64(np.float32(distances[j]).view(np.int32)) << 32
                    key |= first_row + members[leaf, j]
                    if key < heap[0]:
                        _replace_largest(heap, key)
            reach, left = _reach(heap), left - width


@fused
def _reach(heap: Any) -> float:
    """Give the squared distance past which no row can enter a heap."""
    if heap[0] >> 32 < 0x7F800000:  # full, and its worst distance is finite
        return float(np.int32((heap[0] >> 32) + 1).view(np.float32))
    return np.inf
