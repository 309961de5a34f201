"""Dark pairs that borrowed a rig, where a later lit flight of their aircraft shows another."""

from opvm.building.job import Job
from opvm.building.rigs import key_of, lenders_for, transform_of
from opvm.registration.results import ERROR_LIMIT_PX, PAIRS_TO_VOUCH

CONTRADICTED = "a lit flight of this aircraft contradicts the borrowed alignment"


def review_contradicted(job: Job, source: str, known_rigs: set[str]) -> None:
    """After the flight `source` was added to a dataset that had `known_rigs`. Even an accepted pair goes back."""
    writer, rigs = job.writer, job.writer.manifest.rigs
    flown = [rig for name, rig in rigs.items() if name not in known_rigs and rig.pairs >= PAIRS_TO_VOUCH]
    for name, rig in rigs.items():
        if rig.pairs or rig.calibrated or not rig.transform or name not in known_rigs:
            continue
        gaps = [transform_of(rig).distance_to(transform_of(lit)) for lit in lenders_for(key_of(rig), flown)]
        if not gaps or min(gaps) <= ERROR_LIMIT_PX:
            continue
        pairs = writer.pairs
        unchecked = pairs["tie_points"].eq(0).fillna(False) & ~pairs["error_basis"].isin(["dark frames", "tie points"])
        ids = pairs["id"][(pairs["rig"] == name) & unchecked & pairs["registration_issue_since"].isna()].tolist()
        change = {
            "verdict": "review",
            "registration_issue": f"{CONTRADICTED}: {source} lies {min(gaps):.1f} thermal px from it",
            "registration_issue_since": writer.manifest.generation + 1,
            "error_basis": "assumed",
            "error_px": None,
            "error_output_px": None,
        }
        writer.update_pairs(dict.fromkeys(ids, change))
        if ids:
            job.notes.append(
                f"{source} lies {min(gaps):.1f} thermal px from the alignment that {rig.source} borrowed. "
                f"Dark pairs of {rig.source} that are back in review: {len(ids):,}."
            )
