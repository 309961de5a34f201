"""The tables of pairs and boxes, for a spreadsheet."""

import numpy as np
import pandas as pd

from opvm.adapters.delivery import Delivery
from opvm.adapters.privacy import public_pairs
from opvm.adapters.selection import Selection
from opvm.spreadsheets import as_cell

_PRIVATE_COLUMNS = ["lat", "lon", "tags", "decided_by"]


def write(selection: Selection, delivery: Delivery) -> None:
    pairs = selection.pairs
    if not delivery.keep_metadata:
        pairs = public_pairs(pairs, selection.dataset.manifest).drop(columns=_PRIVATE_COLUMNS)
    for name, table in (("pairs", pairs), ("boxes", selection.boxes)):
        cells = {
            column: values if values.dtype.kind in "iufbM" else values.map(_cell) for column, values in table.items()
        }
        pd.DataFrame(cells).to_csv(delivery.path(f"{name}.csv"), index=False, lineterminator="\r\n")


def _cell(value: object) -> object:
    return str(value.tolist()) if isinstance(value, np.ndarray) else as_cell(value)
