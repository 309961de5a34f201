"""Keeps a cluster busy with the recordings of later flights.

A flight may borrow the rig of the one before, so flights are registered and committed in turn. All that comes earlier
depends only on the flight's own files. It is done here, and the flight's turn finds it finished in the workshop.
"""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from opvm.building.aligning import VideoOptions
from opvm.building.captures import Cameras
from opvm.building.cards import Flight
from opvm.building.flights import see_flight, working_on
from opvm.building.job import Job
from opvm.building.logs import whole_flight_logs
from opvm.building.recordings import content_of, is_settled, open_recordings
from opvm.building.spool import FLIGHT_BYTES
from opvm.building.videos import sample
from opvm.dataset.sources import Seen
from opvm.flights.recordings import Clip
from opvm.progress import silent

_MOST_THREADS = 64  # they only wait for the cluster


def in_turn(job: Job, flights: Sequence[Flight], options: VideoOptions) -> Generator[tuple[Flight, dict[Path, Seen]]]:
    """Each flight, with what its files hold. Close this to stop the work on later ones."""
    crew, sources = job.workshop.crew, job.writer.manifest.sources.values()
    built = {content for source in sources for content in source.details.get("recordings", {})}
    seen: dict[int, dict[Path, Seen]] = {}
    started: dict[int, Future[None]] = {}
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        try:
            for turn, flight in enumerate(flights):
                for later in range(turn + len(seen), min(turn + 1 + crew.flights_ahead, len(flights))):
                    its = seen[later] = see_flight(job, flights[later])
                    if crew.flights_ahead and not is_settled(job, flights[later], its):
                        started[later] = pool.submit(_sample_all, job, flights[later], its, options, built)
                if turn in started:
                    job.progress(f"Choosing frames of {flight.name}", turn, len(flights))
                    started.pop(turn).result()
                yield flight, seen.pop(turn)
        except BaseException:
            crew.stop()
            raise


def _sample_all(job: Job, flight: Flight, seen: Mapping[Path, Seen], options: VideoOptions, built: set[str]) -> None:
    job = replace(working_on(job, flight, seen), progress=silent, notes=[])  # its turn gives the notes
    with open_recordings(job, flight) as (recordings, _), ThreadPoolExecutor(_MOST_THREADS) as pool:
        logs = whole_flight_logs(job, flight, options)

        def sample_with(thermal: Clip) -> None:
            """Recordings that share a thermal file share its trace."""
            for recording in recordings:
                if recording.ir is thermal and (content := content_of(recording, seen)) not in built:
                    sample(job, Cameras("", ""), recording, content, options, logs, FLIGHT_BYTES // len(recordings))

        list(pool.map(sample_with, {recording.ir for recording in recordings}))
