from pathlib import Path
from typing import Any

import click

from opvm.cli.commands.eval import SPLIT, device_option, imgsz_option
from opvm.cli.output import EXISTING, PATH, counted, emit, first_few, json_option, progress_bars


@click.command()
@click.argument("run", type=EXISTING)
@click.argument("source", type=EXISTING, required=False)
@click.option("-o", "--output", type=PATH, metavar="DIR", help="[default: RUN/predictions]")
@click.option("--rgb", type=EXISTING, help="A raw visible photo, or a folder of them.")
@click.option("--ir", type=EXISTING, help="The thermal ones.")
@click.option("--split", type=SPLIT, help="Only these of a dataset's pairs.")
@click.option("--confidence", "--conf", type=click.FloatRange(0, 1), default=0.25, show_default=True)
@imgsz_option
@device_option
@json_option
def command(run: Path, source: Path | None, as_json: bool, **options: Any) -> None:
    """Draw and write detections for SOURCE: a dataset, or a folder of raw photos, which are registered first."""
    from opvm.detection import predict

    with progress_bars() as progress:
        done = predict(run, source, progress=progress, **options)
    classes = ", ".join(f"{name} {count:,}" for name, count in done.by_class.items())
    lines = [f"Found {counted(done.detections, 'object')} in {counted(done.pairs, 'pair')}: {classes}."]
    for title, noun, reasons in (("Doubtful registration", "pair", done.doubtful), ("Left out", "file", done.left_out)):
        if reasons:
            lines += [f"{title}: {counted(len(reasons), noun)}.", *first_few(map(": ".join, reasons.items()))]
    emit(done, [*lines, f"The pictures and detections.json are in {done.output}."], as_json=as_json)
