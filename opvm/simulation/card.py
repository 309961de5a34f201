"""Where a DJI aircraft puts its files on the card, and what it calls them."""

from datetime import datetime
from pathlib import Path

START = datetime(2026, 6, 1, 10, 30)


def card_file(folder: Path | str, start: datetime, taken: datetime, number: int, ending: str) -> Path:
    """The path of a file such as "V.JPG" from the flight that began at `start`. Its folder is made."""
    flight = Path(folder) / "DCIM" / f"DJI_{start:%Y%m%d%H%M}_001"
    flight.mkdir(parents=True, exist_ok=True)
    return flight / f"DJI_{taken:%Y%m%d%H%M%S}_{number:04d}_{ending}"
