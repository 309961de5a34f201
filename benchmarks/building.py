"""The time and peak memory of `opvm build` on simulated 1080p video, beside merely decoding it.

python benchmarks/building.py [MINUTES...]

Half a minute of flight, mostly hovering, is simulated once and then repeated to each length.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

from opvm.simulation import Aircraft, write_video_card

LOOP_S = 30
PLAN = [(8, "cruise", "day"), (LOOP_S - 8, "hover", "day")]


def repeated(source, target, times):
    with av.open(source) as original, av.open(target, "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for turn in range(times):
            original.seek(0)
            for packet in original.demux(video=0):
                if packet.dts is not None:
                    later = round(turn * LOOP_S / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + later, packet.dts + later, stream
                    copy.mux(packet)


def decode(card):
    for path in card.iterdir():
        with av.open(path) as video:
            video.streams.video[0].thread_type = "AUTO"
            for _ in video.decode(video=0):
                pass


def build(card, dataset):
    """Its result, seconds and peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "opvm", "build", card, "-o", dataset, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result = json.load(process.stdout)
    peak_kb = os.wait4(process.pid, 0)[2].ru_maxrss
    return result, time.perf_counter() - start, peak_kb / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        flight = write_video_card(Path(scratch, "loop"), aircraft=Aircraft(), plan=PLAN, rgb_rate=30, drift=1)
        for minutes in map(float, sys.argv[1:] or [2, 20]):
            card, dataset = Path(scratch, f"card{minutes}"), Path(scratch, f"set{minutes}")
            card.mkdir()
            for path in (flight.rgb_path, flight.ir_path):
                repeated(path, card / path.name, round(minutes * 60 / LOOP_S))
            start = time.perf_counter()
            decode(card)
            decoding_s = time.perf_counter() - start
            result, building_s, peak_mb = build(card, dataset)
            print(
                f"{minutes:g} min: {result['counts']['kept']} of {result['pairs']} kept in {building_s:.0f} s, "
                f"{building_s / decoding_s:.2f} times decoding; peak {peak_mb:.0f} MB; "
                f"offset {result['timings'][0]['offset_s']:.3f} s for {flight.offset_s}; "
                f"again {build(card, dataset)[1]:.1f} s",
                flush=True,
            )
