"""Sharing one batch among threads: first ranges of rows to route, then leaves to absorb them in.

Threads claim each task with an atomic counter, so a helper that wakes late takes only what is left, and one that
wakes after the end touches nothing. No two threads meet at an entry, and each entry sees its rows in order.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, inline, kernel
from birchstream._kernels.threads import in_background
from birchstream.tree.absorb import Rule, absorb_group
from birchstream.tree.arrays import NODES, Arrays, Scratch
from birchstream.tree.routing import Batch, descend, group_by_node

_RANGES_FOR_A_THREAD = 8
# The board has these counts, each in a cache line of its own, then a claim for each range and each node.
_ROUTED, _ABSORBED, _FAILED, _CLAIMS = 0, 16, 32, 48


def take_batch(tree: Arrays, batch: Batch, rule: Rule, scratches: list[Scratch]) -> bool:
    """Route and absorb, with a thread for each scratch. If the check fails, returns False with the tree unchanged."""
    threads, nodes = len(scratches), int(tree.counts[NODES]) if len(batch.entries) else 0
    ranges = 1 if threads == 1 else threads * _RANGES_FOR_A_THREAD
    board = np.zeros(_CLAIMS + ranges + nodes, np.int32)
    for thread in range(1, threads):
        in_background(threads, _work, tree, batch, rule, scratches[thread], board, ranges, thread / threads)
    return _work(tree, batch, rule, scratches[0], board, ranges, 0.0)


@inline
def _wait(board: np.ndarray, count: int, target: int) -> None:
    """Spin. Every task is claimed by now, so the wait is at most one task long."""
    while simd.fetch_add(board, count, 0) < target:
        pass


@kernel
def _work(
    tree: Arrays, batch: Batch, rule: Rule, scratch: Scratch, board: np.ndarray, ranges: int, seat: float
) -> bool:
    """One thread's part. Each starts at its own `seat`, and so finds the same leaves in its cache each time."""
    count, nodes, done = len(batch.rows), len(board) - _CLAIMS - ranges, 0
    for turn in range(ranges):
        part = (turn + int(seat * ranges)) % ranges
        if simd.fetch_add(board, _CLAIMS + part, 1) == 0:
            if not descend(tree, batch, count * part // ranges, count * (part + 1) // ranges, scratch):
                simd.fetch_add(board, _FAILED, 1)
            simd.fetch_add(board, _ROUTED, 1)
    _wait(board, _ROUTED, ranges)
    if board[_FAILED] or not nodes:
        return not board[_FAILED]
    if seat == 0:
        group_by_node(tree, batch.homes, 0, count, scratch)
    for turn in range(nodes):
        node = (turn + int(seat * nodes)) % nodes
        if simd.fetch_add(board, _CLAIMS + ranges + node, 1) == 0:
            if seat and not done:
                group_by_node(tree, batch.homes, 0, count, scratch)
            start, stop = as_index(scratch.ends[node - 1]) if node else 0, as_index(scratch.ends[node])
            if stop > start:
                absorb_group(tree, node, batch, start, stop, rule, scratch)
            done += 1
    simd.fetch_add(board, _ABSORBED, done)
    if seat == 0:
        _wait(board, _ABSORBED, nodes)
        for at in range(count):
            simd.put(batch.entries, simd.get(scratch.order, at), simd.get(batch.placed, at))
    return True
