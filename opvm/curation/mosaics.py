"""Laying pairs out on the ground from their pictures alone. It shows overlaps too thin to be matched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import splu

from opvm.arrays import Complexes, Indices, Mask
from opvm.curation.batches import for_each
from opvm.curation.hashes import best_few
from opvm.curation.landmarks import Landmarks, Link, find_link, shared_words
from opvm.progress import Progress

Recall = Callable[[tuple[int, int], Callable[[], Link | None]], Link | None]  # a couple's link, if known, or else found
Links = Mapping[tuple[int, int], Link]  # from the later pair into the earlier

_REVISITS = 4  # tried for each pair
_LEAST_VOTES = 2
_MOST_SCALE = 4.0  # a camera that looks ahead only ever zooms in, which no flat map can follow


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Point z of a pair lies at turn * z + centre on its sheet. Pairs that no links join are on different sheets."""

    sheet: Indices
    turn: Complexes
    centre: Complexes


def find_links(
    landmarks: Sequence[Landmarks], follows: Mask, progress: Progress, recall: Recall
) -> tuple[Links, Links, Indices]:
    """The links along each flight, where a pair `follows` the one before it, and those with all revisits.

    Last come the neighbours that match only loosely. Between any two pairs, that would mostly be chance.
    """
    loose: list[tuple[int, int]] = []

    def link_of(couple: tuple[int, int]) -> Link | None:
        return recall(couple, lambda: find_link(landmarks[couple[0]], landmarks[couple[1]]))

    def tried(couples: list[tuple[int, int]], stage: str) -> dict[tuple[int, int], Link]:
        found = for_each(link_of, couples, stage, progress)
        links = {couple: link for couple, link in zip(couples, found, strict=True) if link}
        loose.extend(couple for couple, link in links.items() if not link.is_firm and couple[0] - couple[1] <= 2)
        return {couple: link for couple, link in links.items() if link.is_firm}

    later = np.flatnonzero(follows).tolist()
    along = tried([(index, index - 1) for index in later], "Following the track")
    # One spoilt pair must not break the track.
    breaks = [(index, index - 2) for index in later if follows[index - 1] and (index - 1, index - 2) not in along]
    along |= tried(breaks, "Mending the track")
    track = lay_out(len(landmarks), along)
    couples, votes = shared_words(landmarks)
    late, early = couples.T
    is_known = (track.sheet[late] == track.sheet[early]) & (
        np.abs(track.centre[late] - track.centre[early]) < 0.5 * np.abs(track.turn[late])
    )
    is_new = ~is_known & (votes >= _LEAST_VOTES) & ~(follows[late] & (late - early == 1))
    revisits = couples[is_new][best_few(late[is_new], votes[is_new], _REVISITS)].tolist()
    links = along | tried([(late, early) for late, early in revisits], "Looking for revisits")
    return along, links, np.array(loose, int).reshape(-1, 2)


def lay_out(count: int, links: Links) -> Mosaic:
    """By least squares, turns first and then centres, so that a loop's error is spread around it."""
    late, early = np.array(list(links), int).reshape(-1, 2).T
    turns, shifts = np.array([(link.turn, link.shift) for link in links.values()], complex).reshape(-1, 2).T
    sheet = connected_components(coo_array((np.ones(len(late)), (late, early)), (count, count)), directed=False)[1]
    roots = np.unique(sheet, return_index=True)[1]
    rows = np.tile(np.arange(len(late)), 2)
    steps = coo_array((np.repeat([1.0, -1.0], len(late)), (rows, np.append(late, early))), (len(late), count)).tocsr()
    pins = diags_array(np.bincount(roots, minlength=count).astype(float))
    solver = splu((steps.T @ steps + pins).tocsc())

    def solved(differences: Complexes) -> Complexes:
        sums = steps.T @ differences
        return np.asarray(solver.solve(sums.real.copy()) + 1j * solver.solve(sums.imag.copy()))

    # Angles wrap, so a spanning tree gives a first answer and the least squares only correct it.
    logs = _along_tree(count, links, roots)
    misses = np.log(turns) - (logs[late] - logs[early])
    logs = logs + solved(misses.real + 1j * np.angle(np.exp(1j * misses.imag)))
    scales = logs.real - (np.bincount(sheet, logs.real) / np.bincount(sheet))[sheet]
    turn = np.exp(np.clip(scales, -np.log(_MOST_SCALE), np.log(_MOST_SCALE)) + 1j * logs.imag)
    return Mosaic(sheet, turn, solved(turn[early] * shifts))


def _along_tree(count: int, links: Links, roots: Indices) -> Complexes:
    """The logarithm of each pair's turn. One extra node holds all the sheets' roots."""
    ends = np.array([*links, *((root, count) for root in roots.tolist())]).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (count + 1, count + 1)).tocsr()
    order, parents = breadth_first_order(graph, count, directed=False)
    logs = np.zeros(count, complex)
    for node, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
        if (node, parent) in links:
            logs[node] = logs[parent] + np.log(links[node, parent].turn)
        elif parent != count:
            logs[node] = logs[parent] - np.log(links[parent, node].turn)
    return logs
