import logging
from pathlib import Path
from typing import Any

import click

from opvm.cli.build_summary import describe_build, next_steps
from opvm.cli.commands.merge import describe_merge
from opvm.cli.output import EXISTING, PATH, emit, json_option, progress_bars


def _tags(_context: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    if bad := [word for word in words if not word.partition("=")[0].strip() or "=" not in word]:
        raise click.BadParameter(f"{bad[0]!r} is not of the form NAME=VALUE, such as weather=rain")
    return {name.strip(): value for name, _, value in (word.partition("=") for word in words)}


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, type=EXISTING)
@click.option("-o", "--output", metavar="DATASET", type=PATH, required=True, help="Made, or added to.")
@click.option("--rgb", type=PATH, help="The visible file or folder, where names do not tell.")
@click.option("--ir", type=PATH, help="The thermal file or folder.")
@click.option("--log", type=EXISTING, help="A flight log for the videos.")
@click.option("--calib", type=EXISTING, help="A rig file from `opvm calibrate`, or a ROS or OpenCV calibration.")
@click.option("--labels", metavar="[NAME=]DIR", multiple=True, help="An annotator's labels to merge. Repeatable.")
@click.option("--drawn-on", type=click.Choice(["pair", "raw-visible", "raw-thermal"]), help="As for `opvm merge`.")
@click.option("--recipe", metavar="FILE", help="Settings: a file, or a name such as opvm-vird.")
@click.option("--rig", metavar="NAME", help="Names the aircraft, so that its dark flights can borrow its rig.")
@click.option("--offset", "offset_s", type=float, metavar="SECONDS", help="How much later the thermal video starts.")
@click.option("--ir-fps", type=click.FloatRange(0.1, 1000), help="The rate of a TIFF stack or of numbered frames.")
@click.option(
    "--min-new-view",
    type=click.FloatRange(0, 1, min_open=True),
    help="How much must be new for a frame to be kept. Higher keeps fewer. [default: 0.2]",
)
@click.option("--count", type=click.IntRange(1), help="Keep only this many of the new pairs, the most varied.")
@click.option("--tag", "tags", metavar="NAME=VALUE", multiple=True, callback=_tags, help="Stored with each pair.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which shares the file system.")
@json_option
def command(sources: tuple[Path, ...], output: Path, as_json: bool, **options: Any) -> None:
    """Build registered pairs from photos or video.

    A SOURCE is a folder as copied off the aircraft's card.
    """
    from opvm import build

    logging.getLogger("distributed.client").disabled = True  # it prints tracebacks for faults that get a message
    with progress_bars() as progress:
        result = build(sources, output, progress=progress, **options)
    merged = describe_merge(result.merged) if result.merged else ()
    emit(result, [*describe_build(result), *merged, *next_steps(result)], as_json=as_json)
