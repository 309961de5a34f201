"""What the user asks of a build. The fields are the options of `opvm build`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opvm.annotating.batches import Frame


@dataclass(frozen=True)
class Order:
    sources: list[Path]
    rgb: Path | None
    ir: Path | None
    log: Path | None
    calib: Path | None
    labels: list[str]
    drawn_on: "Frame | None"
    recipe: Path | None
    rig: str | None
    offset_s: float | None
    ir_fps: float | None
    min_new_view: float | None
    count: int | None
    tags: Mapping[str, str]

    @property
    def named_files(self) -> list[Path]:
        """`rgb` and `ir`, which are often given from a source whose names do not tell."""
        if self.rgb is None or self.ir is None:
            return []
        inside = [source for source in self.sources if (source / self.rgb).exists() and not self.rgb.exists()]
        return [Path(*inside[:1], path) for path in (self.rgb, self.ir)]
