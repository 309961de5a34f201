"""An image file without what it says about where, by whom and with which camera it was taken."""

from opvm.imaging.vetting import JPEG_END, JPEG_SCAN, JPEG_START, PNG_START, jpeg_segments, png_chunks

_JPEG_APPLICATION, _JPEG_COMMENT = range(0xE0, 0xF0), 0xFE
_JPEG_COLOUR_SEGMENTS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_PICTURE_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"sBIT"}
_PNG_HARMLESS_CHUNKS = {b"pHYs", b"bKGD", b"tIME"}


def stripped(data: bytes) -> bytes | None:
    """The same pixels, not encoded again. None if it is no whole JPEG or PNG."""
    if data.startswith(PNG_START):
        chunks, wanted = png_chunks(data), _PNG_PICTURE_CHUNKS | _PNG_HARMLESS_CHUNKS
        if not chunks or chunks[-1][0] != b"IEND":
            return None
        return _joined(data, [(0, len(PNG_START)), *((start, end) for kind, start, end in chunks if kind in wanted)])
    segments = jpeg_segments(data) if data.startswith(JPEG_START) else []
    if not segments or segments[-1][0] != JPEG_SCAN or (last := data.find(JPEG_END, segments[-1][2])) < 0:
        return None
    kept = [
        (start, end)
        for marker, start, end in segments
        if marker != _JPEG_COMMENT
        and (marker not in _JPEG_APPLICATION or data.startswith(_JPEG_COLOUR_SEGMENTS, start + 4))
    ]
    # What follows the end marker is a preview with EXIF of its own, or a maker's trailer.
    return _joined(data, [(0, len(JPEG_START)), *kept, (segments[-1][2], last + len(JPEG_END))])


def _joined(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    if sum(end - start for start, end in spans) == len(data):
        return data
    return b"".join(data[start:end] for start, end in spans)
