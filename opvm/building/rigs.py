"""The rigs that a dataset stores, and lending them to flights that cannot show their own."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opvm.arrays import Size
from opvm.building.captures import Cameras, Capture
from opvm.building.job import Job
from opvm.calibration.lens import Lens
from opvm.calibration.rig_file import Calibration
from opvm.dataset.manifest import StoredRig
from opvm.errors import OpvmError
from opvm.registration.calibrated import calibrated_transform, is_of_pair, lens_gap_px
from opvm.registration.results import ERROR_LIMIT_PX, PAIRS_TO_VOUCH
from opvm.registration.rig import Pose, Rig, lent_rig
from opvm.registration.transform import Transform

UNNAMED = "card "  # begins the name of an aircraft that gave no serial number
NO_ZOOM = "/"  # neither camera's files state a focal length or a digital zoom
_Key = tuple[Cameras, Size, Size]


@dataclass(frozen=True)
class Loan:
    """What is known of a flight's cameras before its own pictures are seen."""

    rig: Rig | None
    calibrated: Transform | None
    new_entry: StoredRig | None  # a calibration of the pair that the dataset does not have yet


@dataclass(frozen=True)
class Lender:
    """The stored rigs as they were before a flight, and the calibration if there is one."""

    source: str
    stored: Sequence[StoredRig]
    calibration: Calibration | None
    usual: Cameras | None  # a calibration holds for one zoom and does not say which, so it is taken to be this
    is_named: bool  # the user said which aircraft the flight and the calibration are of
    _loans: dict[_Key, Loan] = field(default_factory=dict, repr=False)

    def loan(self, key: _Key) -> Loan:
        if key not in self._loans:
            calibrated, entry = self._calibrate(key)
            self._loans.setdefault(key, Loan(_lent(key, [*self.stored, *filter(None, [entry])]), calibrated, entry))
        return self._loans[key]

    def _calibrate(self, key: _Key) -> tuple[Transform | None, StoredRig | None]:
        cameras, ir_size, rgb_size = key
        if self.calibration is None or cameras != self.usual:
            return None, None
        try:
            calibration = self.calibration.scaled_to(ir_size, rgb_size)
        except OpvmError as error:
            raise OpvmError(f"{self.source}: {error}") from error
        transform = calibrated_transform(calibration, rgb_size)
        if not is_of_pair(calibration):
            return transform, None
        entry = _entry(self.source, key, transform)
        entry.calibrated, entry.rgb_lens = True, calibration.rgb
        entry.identified = self.is_named or bool(calibration.serial)
        entry.error_px = round(calibration.rig_error_px or 1.0, 3)
        known = [other.transform for other in self.stored if other.calibrated and key_of(other) == key]
        return transform, None if entry.transform in known else entry


class RigStore:
    """The manifest's rigs, as one flight borrows from them and adds to them."""

    def __init__(self, job: Job, source: str, captures: Sequence[Capture]) -> None:
        self._job, self._source, self._rigs = job, source, job.writer.manifest.rigs
        used = Counter(capture.cameras for capture in captures)
        aircraft = {cameras.aircraft for cameras in used}
        own = [entry for entry in self._rigs.values() if entry.aircraft in aircraft]
        self.lender = Lender(
            source, own, job.calibration, used.most_common(1)[0][0] if used else None, bool(job.aircraft)
        )
        self._borrowed: set[_Key] = set()
        self._names: dict[tuple[_Key, Rig | None], str] = {}

    def borrow(self, key: _Key) -> Rig | None:
        loan = self.lender.loan(key)
        if loan.new_entry and key not in self._borrowed:
            self._add(loan.new_entry)
        self._borrowed.add(key)
        return loan.rig

    def store(self, key: _Key, rig: Rig | None) -> str:
        """The name under which the manifest has this rig of the flight. With None, one that is yet to be found."""
        if (key, rig) not in self._names:
            entry, loan = _entry(self._source, key, rig.transform if rig else None), self.lender.loan(key)
            if rig:
                is_own = rig is not loan.rig
                entry.error_px, entry.pairs = round(rig.error_px, 3), rig.pairs if is_own else 0
                entry.rgb_lens = self._lens_for(key, rig.transform)
                if is_own and loan.calibrated:
                    self._compare(rig, loan.calibrated)
            self._names[key, rig] = self._add(entry)
        return self._names[key, rig]

    def _lens_for(self, key: _Key, transform: Transform) -> Lens | None:
        """The calibrated visible lens, unless the footage is at another zoom."""
        calibrated = [entry for entry in self._rigs.values() if entry.calibrated and key_of(entry) == key]
        fits = (
            calibrated and abs(np.log(abs(Pose.of(transform_of(calibrated[-1])).turn / Pose.of(transform).turn))) < 0.05
        )
        return calibrated[-1].rgb_lens if fits else None

    def _compare(self, rig: Rig, calibrated: Transform) -> None:
        assert self._job.calibration
        whole = is_of_pair(self._job.calibration)
        gap = rig.transform.distance_to(calibrated) if whole else lens_gap_px(rig.transform, calibrated)
        if gap > ERROR_LIMIT_PX:
            cause = "the mount or the zoom has changed" if whole else "the visible lens bends too"
            self._job.notes.append(
                f"{self._source}: the footage contradicts the calibration by {gap:.1f} thermal px, and was followed. "
                f"Either {cause}, or it is another camera's calibration."
            )

    def _add(self, entry: StoredRig) -> str:
        names = (f"{self._source}/{number}" for number in range(1, len(self._rigs) + 2))
        name = next(name for name in names if name not in self._rigs)
        self._rigs[name] = entry
        return name


def _entry(source: str, key: _Key, transform: Transform | None) -> StoredRig:
    cameras, ir_size, rgb_size = key
    return StoredRig(
        aircraft=cameras.aircraft,
        source=source,
        ir_size_wh=ir_size,
        rgb_size_wh=rgb_size,
        zoom=cameras.zoom,
        transform=transform.named if transform else None,
        identified=cameras.is_identified,
    )


def _lent(key: _Key, rigs: Iterable[StoredRig]) -> Rig | None:
    """Flights show a rig as it flies, so a calibration counts only where there is none."""
    stored = lenders_for(key, rigs)[::-1]
    flown = [entry for entry in stored if entry.pairs >= PAIRS_TO_VOUCH]
    lenders = flown or [entry for entry in stored if entry.calibrated][:1] or stored
    if not lenders:
        return None
    pairs = sum(PAIRS_TO_VOUCH if entry.calibrated else entry.pairs for entry in lenders)
    transforms, errors = [transform_of(entry) for entry in lenders], [entry.error_px or 0 for entry in lenders]
    is_tied = key[0].is_identified and all(key_of(entry)[0].is_identified for entry in lenders)
    return lent_rig(transforms, errors, pairs, is_tied=is_tied)


def lenders_for(key: _Key, rigs: Iterable[StoredRig]) -> list[StoredRig]:
    """Those solved or calibrated for these cameras. Where one side states no zoom, the other's only zoom is taken."""
    cameras, *sizes = key
    own = [
        rig
        for rig in rigs
        if (rig.pairs or rig.calibrated)
        and (rig.aircraft, rig.ir_size_wh, rig.rgb_size_wh) == (cameras.aircraft, *sizes)
    ]
    zooms = {rig.zoom for rig in own}
    is_unstated = len(zooms) == 1 and NO_ZOOM in (cameras.zoom, *zooms) and "x" not in "".join([cameras.zoom, *zooms])
    return [rig for rig in own if rig.zoom == cameras.zoom or is_unstated]


def key_of(entry: StoredRig) -> _Key:
    is_identified = entry.identified and not entry.aircraft.startswith(UNNAMED)
    return Cameras(entry.aircraft, entry.zoom, is_identified), entry.ir_size_wh, entry.rgb_size_wh


def transform_of(entry: StoredRig) -> Transform:
    assert entry.transform
    return Transform.from_named(entry.transform, entry.ir_size_wh, entry.rgb_size_wh)


def cameras_of(job: Job, serial: str | None, card: str, zoom: str = "") -> Cameras:
    """Whose rigs a flight may borrow. With no name and no serial number, only those from its own card."""
    calibrated = job.calibration.serial if job.calibration else None
    if serial and calibrated and serial != calibrated:
        raise OpvmError(
            f"The calibration is of the camera {calibrated}, and {card} was recorded by {serial}. "
            "Use that camera's own calibration, or none."
        )
    return Cameras(job.aircraft or serial or calibrated or UNNAMED + card, zoom, bool(job.aircraft or serial))
