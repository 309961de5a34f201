"""The pages of a multi-page TIFF."""

import logging
import lzma
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import tifffile

from opvm import limits
from opvm.arrays import Pixels
from opvm.imaging.headers import DAMAGE

# tifffile lets through whatever a damaged tag or a decompressor raises.
_DAMAGE = (*DAMAGE, AttributeError, RuntimeError, zlib.error, lzma.LZMAError)
# With no handler at all, Python prints tifffile's remark on every damaged tag.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def page_count(path: Path) -> int:
    """0 for a file that is no TIFF."""
    with suppress(*_DAMAGE), tifffile.TiffFile(path) as stack:
        with suppress(IndexError):
            stack.pages[limits.STACK_PAGES.most]  # counting pages that lead round in a circle would never end
            raise limits.STACK_PAGES.refusal(path)
        return len(stack.pages)
    return 0


def read_pages(path: Path, indices: Iterable[int]) -> Iterator[tuple[int, Pixels]]:
    """These pages, less any that are damaged, cut off, or of another shape than the first."""
    with suppress(*_DAMAGE), tifffile.TiffFile(path) as stack:
        shape = stack.pages[0].shape
        limits.FRAME_PIXELS.check(math.prod(shape[:2]), path)
        if min(shape) < 1 or len(shape) < 2 or shape[2:] not in ((), (3,), (4,)):
            return
        for index in indices:
            with suppress(*_DAMAGE):
                page = stack.pages[index]
                is_whole = sum(page.databytecounts) <= stack.filehandle.size
                fits = page.shape == shape and math.prod(page.chunks[:2]) <= limits.FRAME_PIXELS.most
                if is_whole and fits and (pixels := page.asarray()).shape == shape and pixels.dtype.kind in "uif":
                    yield index, pixels
