"""Who labels which pair."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle


def share_out(
    ids: Sequence[str], annotators: Sequence[str], *, overlap: float, batch: int | None = None
) -> dict[str, list[str]]:
    """Pairs go round in turn, so everyone gets some of every flight. The share `overlap`, evenly spread, goes to all.

    It stops before anyone would have more than `batch`.
    """
    shares: dict[str, list[str]] = {name: [] for name in annotators}
    turn = cycle(annotators)
    for place, pair_id in enumerate(ids):
        is_common = int((place + 1) * overlap + 0.5) > int(place * overlap + 0.5)
        takers = annotators if is_common else [next(turn)]
        if any(len(shares[name]) == batch for name in takers):
            break
        for name in takers:
            shares[name].append(pair_id)
    return shares


def share_reviews(
    ids: Sequence[str], annotators: Sequence[str], seen_by: Mapping[str, Collection[str]], *, batch: int | None = None
) -> dict[str, list[str]]:
    """Each pair goes to whoever has the fewest so far, of those who have not labelled it."""
    shares: dict[str, list[str]] = {name: [] for name in annotators}
    for pair_id in ids:
        if free := [name for name in annotators if name not in seen_by.get(pair_id, ()) and len(shares[name]) != batch]:
            shares[min(free, key=lambda name: len(shares[name]))].append(pair_id)
    return shares
