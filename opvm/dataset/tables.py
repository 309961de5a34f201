"""The tables' columns, and their passage to and from Parquet. docs/format.md says what each column means."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from opvm.errors import BadFileError

Rows = Sequence[Mapping[str, Any]]


def _columns(kind: pa.DataType, names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, kind) for name in names.split()]


_TEXT, _NUMBER, _WHOLE, _NUMBERS = pa.string(), pa.float64(), pa.int64(), pa.list_(pa.float64())
_BOX = [*_columns(_TEXT, "id label"), *_columns(_NUMBER, "cx cy w h"), ("corners", _NUMBERS)]

SCHEMAS: dict[str, pa.Schema] = {
    "pairs": pa.schema(
        [
            *_columns(_TEXT, "id name source status reason group split rgb_path ir_path verdict"),
            *_columns(_NUMBER, "error_px error_output_px rgb_time_s ir_time_s"),
            *_columns(_NUMBER, "lat lon height_m gimbal_yaw gimbal_pitch gimbal_roll"),
            ("taken_at", pa.timestamp("us")),
            *_columns(_TEXT, "light tags"),
            # What each stage found. The status is derived from these.
            *_columns(_TEXT, "skipped quality_issue duplicate_of registration_issue sync_issue label_issue"),
            *_columns(_TEXT, "object_issue split_issue decision decided_by edits"),
            *_columns(_TEXT, "labelled_on label_origin label_digest offsets_state"),
            ("offsets_apply", pa.bool_()),
            *_columns(_WHOLE, "label_issue_since registration_issue_since object_issue_since width height"),
            *_columns(_TEXT, "rig error_basis rgb_mask ir_mask"),
            *_columns(_NUMBERS, "transform crop rgb_correction misaligned_region camera_motion"),
            *_columns(_WHOLE, "tie_points rgb_width rgb_height ir_width ir_height ir_file_width ir_file_height"),
            *_columns(_TEXT, "radiometric_path preview_path"),
            *_columns(_NUMBER, "ir_low ir_high ir_stretch"),
            *_columns(_TEXT, "content rgb_file ir_file"),
            *_columns(_WHOLE, "rgb_frame ir_frame sequence"),
        ]
    ),
    "boxes": pa.schema([*_BOX, *_columns(_NUMBER, "offset_x_px offset_y_px")]),
    "ballots": pa.schema(
        [
            ("ballot", _WHOLE),
            *_columns(_TEXT, "id annotator folder view"),
            *_columns(pa.bool_(), "corrects complete current"),
        ]
    ),
    "votes": pa.schema(
        [*_BOX, *_columns(_WHOLE, "ballot object"), ("merged_label", _TEXT), ("iou", _NUMBER), ("left_in", pa.bool_())]
    ),
    "suggestions": pa.schema([*_BOX, *_columns(_TEXT, "model file_digest")]),
    "disputes": pa.schema([*_BOX, ("cause", _TEXT), *_columns(_WHOLE, "object support voters")]),
    "handouts": pa.schema(
        [
            *_columns(_TEXT, "id annotator view labelled_on label_digest file_digest suggested_by"),
            ("batch", _WHOLE),
            ("handed_at", pa.timestamp("us")),
        ]
    ),
    "thumbnails": pa.schema([("id", _TEXT), ("pixels", pa.binary()), ("digest", _TEXT)]),
    "masks": pa.schema(
        [("key", _TEXT), *_columns(_WHOLE, "width height left top right bottom ink"), ("graphics", pa.binary())]
    ),
    "files": pa.schema([*_columns(_TEXT, "source path digest state reason"), *_columns(_WHOLE, "size modified_ns")]),
}


def new_table(name: str, rows: Rows | pd.DataFrame = ()) -> pd.DataFrame:
    """Rows as a table with all of its columns; those that the rows lack are empty."""
    if isinstance(rows, pd.DataFrame):
        return _to_pandas(to_arrow(name, rows))
    schema = SCHEMAS[name]
    if unknown := set().union(*rows) - set(schema.names):
        raise KeyError(f"the table {name} has no column {sorted(unknown)}")
    columns = [pa.array([row.get(field.name) for row in rows], field.type, from_pandas=True) for field in schema]
    return _to_pandas(pa.Table.from_arrays(columns, schema=schema))


def among(column: "pd.Series[Any]", values: Iterable[Any]) -> "pd.Series[bool]":
    """`isin`, which takes twenty times as long on a column of Arrow strings."""
    return column.astype(object).isin(values)


def are_equal(name: str, first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """pandas would compare each row's arrays in Python."""
    return len(first) == len(second) and bool(to_arrow(name, first).equals(to_arrow(name, second)))


def read_table(name: str, path: Path) -> pd.DataFrame:
    data = path.read_bytes()
    try:
        return _to_pandas(_completed(name, pq.ParquetFile(pa.BufferReader(data)).read()))
    except (pa.ArrowException, OSError) as error:
        raise BadFileError(path, f"the table is damaged ({error})", "Restore the dataset from a copy") from error


def encode_table(name: str, table: pd.DataFrame) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(to_arrow(name, table), sink, compression="zstd")
    return bytes(sink.getvalue())


def to_arrow(name: str, table: pd.DataFrame) -> pa.Table:
    known = {field.name: field.type for field in SCHEMAS.get(name, ())}
    columns = {
        str(column): pa.nulls(len(table), known[column])
        if column in known and values.isna().all()
        else pa.array(values, known.get(str(column)), from_pandas=True)
        for column, values in table.items()
    }
    return _completed(name, pa.table(columns))


def _completed(name: str, table: pa.Table) -> pa.Table:
    """Columns can be added within a format version: missing ones read as empty, and unknown ones are kept."""
    known = SCHEMAS.get(name, ())
    present = set(table.column_names)
    columns = {f.name: table[f.name].cast(f.type) if f.name in present else pa.nulls(len(table), f.type) for f in known}
    return pa.table(columns | {column: table[column] for column in table.column_names if column not in columns})


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(types_mapper={_WHOLE: pd.Int64Dtype()}.get, ignore_metadata=True)
    return frame
