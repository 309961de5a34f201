"""A build's closing lines."""

import math
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opvm.cli.output import counted, first_few

if TYPE_CHECKING:
    from opvm.building.outcome import BuildResult

_HEADINGS = {"review": "For review", "duplicate": "Duplicates", "low_quality": "Low quality", "rejected": "Rejected"}


def describe_build(result: "BuildResult") -> Iterator[str]:
    known = result.pairs - result.new_pairs
    again = f" ({known:,} from an earlier build)" if known else ""
    yield f"Kept {result.counts['kept']:,} of {counted(result.pairs, 'pair')} from {', '.join(result.flights)}{again}."
    for status, reasons in result.reasons.items():
        for reason, count in reasons.items():
            yield f"  {_HEADINGS[status]}: {count:,}, {reason}"
    if math.isfinite(result.error_px.median):
        thermal, output = result.error_px, result.error_output_px
        yield (
            f"Estimated error: median {thermal.median:.2f}, 95th percentile {thermal.p95:.2f} thermal px "
            f"({output.median:.2f} and {output.p95:.2f} output px)."
        )
    timings = [
        f"{one['ir'].rpartition('/')[2]} is {one['offset_s']:.3f} s behind the visible clock, "
        f"drift {(one['drift'] - 1) * 1e6:+.0f} ppm ({'as' if one['method'] == 'given' else 'from'} {one['method']})"
        for one in result.timings
    ]
    yield from ["Clocks:", *first_few(timings, 4)] if timings else []
    if result.skipped_files:
        yield f"Skipped {counted(len(result.skipped_files), 'file')}:"
        yield from first_few((f"{one.path}: {one.reason}" for one in result.skipped_files), 20)
    yield from result.notes


def next_steps(result: "BuildResult") -> Iterator[str]:
    dataset = shlex.quote(str(result.dataset))
    if result.waiting_for_rig:
        yield (
            f"Next: the dataset holds {counted(result.waiting_for_rig, 'dark pair')} until their rig is known. Build a "
            "daylight flight of the same aircraft into it, or this card again with a --calib of both cameras. Where "
            "the files have no serial number, give both flights the same --rig NAME."
        )
    if result.counts["review"]:
        yield f"Next: opvm review {dataset}"
    if result.labelled < result.written:
        beside = result.dataset if result.dataset.name else result.dataset.resolve()
        folder = shlex.quote(f"{beside}-labelling")
        yield f"Next: opvm export {dataset} --to labelimg -o {folder} --annotators 1"
    elif result.written:
        yield f"Next: opvm check {dataset}"
