"""Exact nearest neighbours, and the split of rows into blocks of near ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phimap.compute.jit import fused

_LEAF = 192


def split_rows(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Split row numbers into even blocks of at most `most` near rows, along the main axes."""
    blocks = []
    pending = [(np.arange(len(rows)), -(-len(rows) // most))]
    while pending:
        members, n_blocks = pending.pop()
        if n_blocks <= 1:
            blocks.append(members)
            continue
        half = n_blocks // 2
        first = _smallest(_along_main_axis(rows[members]), len(members) * half // n_blocks)
        pending += [(members[~first], n_blocks - half), (members[first], half)]
    return blocks


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Mark the `count` smallest values; among equal ones, the earliest."""
    bar = np.partition(values, count)[count]
    marked = values < bar
    marked[np.flatnonzero(values == bar)[: count - marked.sum()]] = True
    return marked


def _along_main_axis(rows: np.ndarray) -> np.ndarray:
    sample = rows[:: -(-len(rows) // 512)]
    sample = sample - sample.mean(axis=0)
    sample /= np.abs(sample).max() or 1.0
    # Power iteration from a fixed, lopsided start, so that rounding never decides a tie.
    axis = np.sqrt(np.arange(1.0, rows.shape[1] + 1))
    for _ in range(8):
        axis = sample.T @ (sample @ axis)
    return rows @ (axis / (np.abs(axis).max() or 1.0))


@dataclass(frozen=True)
class Index:
    """A k-d tree with wide leaves, each stored by column so that it is scanned with SIMD.

    Distances are compared as float32 and ties go to the lower row number, so that on a grid the
    neighbours depend neither on rounding nor on the shape of the tree.
    """

    leaves: np.ndarray  # (leaves, d, width)
    members: np.ndarray  # (leaves, width)  row numbers, padded with -1
    low: np.ndarray  # (nodes, d)  bounding boxes; node i has the children 2i+1 and 2i+2
    high: np.ndarray  # (nodes, d)

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Give each query's k nearest row numbers, the nearest first."""
        keys = np.full((len(queries), k), np.iinfo(np.int64).max)
        _search(self.leaves, self.members, self.low, self.high, np.array(queries, order="C"), keys)
        keys.sort(axis=1)
        return keys & 0xFFFFFFFF


def build_index(rows: np.ndarray) -> Index:
    """Build the tree by halving each node along its widest column."""
    depth = ((len(rows) - 1) // _LEAF).bit_length()
    width = -(-len(rows) // 2**depth)
    # Copies of the first rows fill the tree, so that a whole level is split at once.
    members = np.arange(width * 2**depth)[None]
    for _ in range(depth):
        sample = rows[members[:, :: -(-members.shape[1] // 64)] % len(rows)]
        values = rows[members % len(rows), np.ptp(sample, axis=1).argmax(axis=1)[:, None]]
        order = np.argpartition(values, members.shape[1] // 2, axis=1)
        members = np.take_along_axis(members, order, axis=1).reshape(2 * len(members), -1)
    leaves = np.ascontiguousarray(rows[members % len(rows)].transpose(0, 2, 1))
    low, high = [leaves.min(axis=2)], [leaves.max(axis=2)]
    for _ in range(depth):
        low.insert(0, np.minimum(low[0][::2], low[0][1::2]))
        high.insert(0, np.maximum(high[0][::2], high[0][1::2]))
    return Index(
        leaves, np.where(members < len(rows), members, -1), np.vstack(low), np.vstack(high)
    )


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
def _search(leaves: Any, members: Any, low: Any, high: Any, queries: Any, keys: Any) -> None:
    """Keep, for each query, a max-heap of keys: the distance's float32 bits, then the row."""
    first_leaf, width = len(leaves) - 1, members.shape[1]
    distances = np.empty(width)
    nodes, gaps = np.empty(64, np.int64), np.empty(64)
    for q in range(len(queries)):
        query, heap = queries[q], keys[q]
        nodes[0], gaps[0], top, reach = 0, 0.0, 1, np.inf
        while top > 0:
            top -= 1
            node = nodes[top]
            if gaps[top] > reach:
                continue
            if node < first_leaf:
                left = _box_distance(query, low, high, 2 * node + 1)
                right = _box_distance(query, low, high, 2 * node + 2)
                nodes[top], gaps[top] = 2 * node + 1 + (left <= right), max(left, right)
                nodes[top + 1], gaps[top + 1] = 2 * node + 1 + (left > right), min(left, right)
                top += 2
                continue
            leaf = node - first_leaf
            squared_distances(query, leaves[leaf], width, distances)
            for j in range(width):
                if distances[j] <= reach and members[leaf, j] >= 0:
                    key = np.int64(np.float32(distances[j]).view(np.int32)) << 32 | members[leaf, j]
                    if key < heap[0]:
                        _replace_largest(heap, key)
            if heap[0] >> 32 < 0x7F800000:  # full, and its worst distance is finite
                reach = float(np.int32((heap[0] >> 32) + 1).view(np.float32))
