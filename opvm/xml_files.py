"""XML files, within limits and with errors that name the file. No other file is ever fetched."""

from array import array
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from opvm import limits
from opvm.errors import BadFileError

_SMALL_BYTES = 64 << 10
_PIECE_BYTES = 1 << 20


def parse_xml(data: bytes, path: Path, *, encoding: str | None = None) -> ElementTree.Element:
    """`encoding` goes before the one that the file declares."""
    # A small file with few tags and no declaration is within every limit, which saves most files the first pass.
    is_plain = len(data) < _SMALL_BYTES and b"!" not in data
    try:
        if not is_plain or data.count(b"<") - data.count(b"</") > limits.XML_DEPTH.most:
            _survey(data, path, encoding)
        return ElementTree.fromstring(data.lstrip(), ElementTree.XMLParser(encoding=encoding))
    except (ElementTree.ParseError, expat.ExpatError, ValueError, LookupError) as error:
        raise BadFileError(path, f"it is not valid XML ({error})", "Correct it, and save it as UTF-8") from error


def element_lines(data: bytes, root: ElementTree.Element, path: Path) -> dict[ElementTree.Element, int]:
    """The line on which each element starts. This parses again, so it is for files that have a bad row."""
    return dict(zip(root.iter(), _survey(data, path), strict=True))


def _survey(data: bytes, path: Path, encoding: str | None = None) -> Sequence[int]:
    """Each element's line. It builds no tree, and stops at the first limit that the file passes."""
    text, lines = data.lstrip(), array("L")
    skipped = data.count(b"\n", 0, len(data) - len(text))
    parser = expat.ParserCreate(encoding, " ")
    depth = last_start = 0

    def start(*_: object) -> None:
        nonlocal depth, last_start
        depth, last_start = depth + 1, parser.CurrentByteIndex
        limits.XML_DEPTH.check(depth, path)
        lines.append(skipped + parser.CurrentLineNumber)

    def end(_: str) -> None:
        nonlocal depth
        depth -= 1

    def declared(*_: object) -> None:
        cause = "it declares XML entities or default attributes, which can multiply without limit"
        raise BadFileError(path, cause, "Remove its <!DOCTYPE>, or export it again")

    limits.XML_ELEMENTS.check(text.count(b"<") - text.count(b"</"), path)
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = parser.AttlistDeclHandler = declared
    parser.StartNamespaceDeclHandler = lambda _, name: limits.XML_NAMESPACE.check(len(name or ""), path)
    for place in range(0, len(text), _PIECE_BYTES):
        limits.XML_GAP.check(place - last_start, path)  # expat reads an unfinished tag again with every piece
        parser.Parse(text[place : place + _PIECE_BYTES], False)
    parser.Parse(b"", True)
    return lines
