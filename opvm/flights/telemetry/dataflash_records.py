"""The records of an ArduPilot log, which declares each type's layout in a FMT record.

pymavlink's reader prints a line for every damaged byte, from C, where it cannot be silenced.
"""

import mmap
import struct
from collections.abc import Collection
from pathlib import Path

import numpy as np

from opvm.flights.telemetry.track import Columns

RECORD_START = b"\xa3\x95"

_HEAD_BYTES = 3  # the start, and the type's number
_FMT, _FMT_BODY = 0x80, struct.Struct("<BB4s16s64s")  # number, length, name, field codes, field names
_INTEGERS = {"bM": "i1", "B": "u1", "hc": "<i2", "HC": "<u2", "ieL": "<i4", "IE": "<u4", "q": "<i8", "Q": "<u8"}
_OTHERS = {"g": "<f2", "f": "<f4", "d": "<f8", "n": "S4", "N": "S16", "Za": "S64"}
_FIELD_TYPES = {code: kind for codes, kind in (_INTEGERS | _OTHERS).items() for code in codes}
_DIVISORS = dict.fromkeys("cCeE", 100) | {"L": 1e7}


def read_records(path: Path, wanted: Collection[str]) -> dict[str, Columns]:
    """The numeric fields of the wanted types. Damage is skipped, up to the next record of a known type."""
    lengths = {_FMT: _HEAD_BYTES + _FMT_BODY.size}
    layouts: dict[int, tuple[str, dict[str, str]]] = {}
    bodies: dict[int, bytearray] = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        start, size = 0, len(log)
        while 0 <= (start := log.find(RECORD_START, start)) <= size - _HEAD_BYTES:
            number = log[start + 2]
            if number not in lengths or (end := start + lengths[number]) > size:
                start += 1
                continue
            if number in bodies:
                bodies[number] += log[start + _HEAD_BYTES : end]
            elif number == _FMT:
                declared, length, *texts = _FMT_BODY.unpack_from(log, start + _HEAD_BYTES)
                name, codes, names = (text.partition(b"\0")[0].decode("latin-1") for text in texts)
                if declared not in lengths and length > _HEAD_BYTES:
                    lengths[declared] = length
                    if name in wanted:
                        layouts[declared] = name, dict(zip(names.split(","), codes, strict=False))
                        bodies[declared] = bytearray()
            start = end
    found = {name: (bodies[number], codes, lengths[number]) for number, (name, codes) in layouts.items()}
    return {name: _columns(*its) for name, its in found.items() if its[0]}


def _columns(bodies: bytearray, codes: dict[str, str], length: int) -> Columns:
    """Raises KeyError or ValueError for a layout that is damaged."""
    kinds = [_FIELD_TYPES[code] for code in codes.values()]
    rows = np.frombuffer(bodies, np.dtype({"names": list(codes), "formats": kinds, "itemsize": length - _HEAD_BYTES}))
    numeric = {name: code for name, code in codes.items() if rows[name].dtype.kind != "S"}
    return {name: rows[name].astype(float) / _DIVISORS.get(code, 1) for name, code in numeric.items()}
