"""The options and the text of `opvm export --to labelimg`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from opvm.cli.output import counted

if TYPE_CHECKING:
    from opvm.annotating.handing_out import Handout

Command = TypeVar("Command", bound=Callable[..., Any])

VIEWS = click.Choice(["blend", "visible", "thermal"])
_OPTIONS = [
    click.option(
        "--annotators", metavar="N|NAMES", help="labelimg: share new pairs among 3, or among names: day,night."
    ),
    click.option("--overlap", type=float, help="labelimg: the share of pairs that everyone labels. [default: 0.1]"),
    click.option("--batch", "--batch-size", "batch", type=int, help="labelimg: the most pairs that each gets now."),
    click.option("--view", type=VIEWS, default="blend", show_default=True, help="labelimg: the picture to draw on."),
    click.option("--review", is_flag=True, help="labelimg: give the merged boxes to someone else to correct."),
]


def labelimg_options(command: Command) -> Command:
    """Adds `annotators`, `overlap`, `batch`, `view` and `review`, named as `hand_out` takes them."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def describe_handout(result: "Handout", dataset: Path) -> list[str]:
    if not result.shares:
        given = "handed out or labelled. Leave --annotators out to write them again."
        return [f"Nothing was written: every pair is {'out for review.' if result.review else given}"]
    shared = f", {result.shared:,} of them to everyone" if result.shared else ""
    purpose = " for review" if result.review else ""
    lines = [f"Handed out {counted(result.pairs, 'pair')}{purpose}{shared}. Classes: {', '.join(result.classes)}."]
    lines += [f"  {share.folder}  {counted(share.pairs, 'pair')}" for share in result.shares]
    if result.left:
        lines.append(f"Still to hand out: {result.left:,}.")
    merge = ["opvm", "merge", str(dataset), *(str(share.folder) for share in result.shares)]
    return [
        *lines,
        "In each folder, run:  labelImg . classes.txt .",
        f"When the folders come back:  {shlex.join(merge)}",
    ]
