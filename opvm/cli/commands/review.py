from pathlib import Path

import click

from opvm.cli.output import EXISTING, counted, emit, first_few, json_option


@click.command()
@click.argument("dataset", type=EXISTING)
@click.option("--accept", multiple=True, metavar="ID", help="A pair's id, or a flight. Repeat it for more.")
@click.option("--reject", multiple=True, metavar="ID", help="Likewise.")
@click.option("--reviewer", metavar="NAME", help="Who decides. [default: your login name]")
@click.option("--note", default="", help="Stored with the decisions.")
@json_option
def command(
    dataset: Path, accept: tuple[str, ...], reject: tuple[str, ...], reviewer: str | None, note: str, as_json: bool
) -> None:
    """List the pairs that wait for review, or accept or reject pairs."""
    from opvm import Dataset, decide

    if accept or reject:
        decided = decide(dataset, accept=accept, reject=reject, reviewer=reviewer, note=note)
        done = f"Accepted {counted(len(decided.accepted), 'pair')} and rejected {len(decided.rejected):,}."
        emit(decided, [f"{done} Still in review: {decided.waiting:,}."], as_json=as_json)
        return
    pairs = Dataset.open(dataset).pairs.query("status == 'review'").sort_values("error_px", ascending=False)
    waiting = pairs[["id", "source", "error_px", "reason"]].to_dict("records")
    lines = first_few((f"{pair['id']}  {pair['error_px']:.1f} px  {pair['reason']}" for pair in waiting), 40)
    emit({"waiting": waiting}, [f"In review: {counted(len(waiting), 'pair')}.", *lines], as_json=as_json)
