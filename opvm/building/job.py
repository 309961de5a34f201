"""What all stages of one build share."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opvm.building.outcome import SkippedFile
from opvm.building.workshop import Workshop
from opvm.calibration.rig_file import Calibration
from opvm.dataset.settings import Settings
from opvm.dataset.writing import Writer
from opvm.progress import Progress, silent


@dataclass
class Job:
    writer: Writer
    workshop: Workshop
    settings: Settings
    progress: Progress = silent
    calibration: Calibration | None = None
    aircraft: str | None = None  # the user's name for it, which overrides a serial number
    tags: Mapping[str, str] = field(default_factory=dict)
    # What the user is told at the end.
    notes: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)

    def tagged(self, row: dict[str, Any]) -> dict[str, Any]:
        return row | {"tags": json.dumps(dict(self.tags), ensure_ascii=False)} if self.tags else row

    def height_fault(self, height_m: float) -> str | None:
        """An unknown height is no fault."""
        low, high = self.settings.height_range_m or (-float("inf"), float("inf"))
        return f"the height is outside {low:g} to {high:g} m" if height_m < low or height_m > high else None
