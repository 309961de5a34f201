"""Refusing options that make no sense, before any work is done."""

from opvm.errors import OpvmError


def require_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise OpvmError(f"A count of {count} would keep no pair. Give 1 or more.")


def require_new_view(share: float | None) -> None:
    if share is not None and not 0 < share <= 1:
        raise OpvmError(f"min_new_view is a share of the view, so it cannot be {share}. Give 0.01 to 1.")
