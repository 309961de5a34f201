"""Label files' bytes, text, XML and JSON, within limits and with errors that name the file."""

import json
import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from opvm.errors import BadFileError

MAX_IMAGE_FILE_BYTES = 4 << 20  # the labels of one image, or a class list
MAX_SET_FILE_BYTES = 512 << 20  # the labels of a whole set

_EXPORT_AGAIN = "Correct it, or export it again"


def read_bytes(path: Path, limit: int = MAX_IMAGE_FILE_BYTES) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # a stream doubles a small file's cost
        try:
            if (size := os.fstat(descriptor).st_size) > limit:
                raise BadFileError(path, f"it is larger than {limit >> 20} MiB", "Check that it is the right file")
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size)):
                data += more
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise BadFileError(path, f"it cannot be read ({error.strerror})", "Check the path") from error


def decode(data: bytes, path: Path) -> str:
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise BadFileError(path, "it is not UTF-8 text", "Save it as UTF-8") from error


def parse_json(data: bytes, path: Path) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadFileError(path, f"it is not valid JSON ({error})", _EXPORT_AGAIN) from error


def parse_xml(data: bytes, path: Path) -> ElementTree.Element:
    """No other file is ever fetched, and entities, which can multiply without bound, are refused."""
    if b"<!ENTITY" in data:
        raise BadFileError(path, "it declares XML entities, which no label format uses", _EXPORT_AGAIN)
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadFileError(path, f"it is not valid XML ({error})", "Correct it, and save it as UTF-8") from error


def element_lines(data: bytes, root: ElementTree.Element) -> dict[ElementTree.Element, int]:
    """The line on which each element starts. This parses again, so it is for files that have a bad row."""
    lines: list[int] = []
    text = data.lstrip()
    skipped = data.count(b"\n", 0, len(data) - len(text))
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda *_: lines.append(skipped + parser.CurrentLineNumber)
    parser.Parse(text, True)
    return dict(zip(root.iter(), lines, strict=True))
