"""A simulated flight over an invented town, with its exact truth."""

from opvm.simulation.aircraft import Aircraft
from opvm.simulation.cameras import Box
from opvm.simulation.flight import Leg, Zoom
from opvm.simulation.lighting import Lighting
from opvm.simulation.overlay import Overlay
from opvm.simulation.photo_card import ShotFiles, write_photo_card
from opvm.simulation.pose import Pose
from opvm.simulation.shots import Shot, simulate_shots
from opvm.simulation.video_card import DEFAULT_FREEZES, DEFAULT_PLAN, write_video_card
from opvm.simulation.video_truth import VideoTruth

__all__ = [
    "DEFAULT_FREEZES",
    "DEFAULT_PLAN",
    "Aircraft",
    "Box",
    "Leg",
    "Lighting",
    "Overlay",
    "Pose",
    "Shot",
    "ShotFiles",
    "VideoTruth",
    "Zoom",
    "simulate_shots",
    "write_photo_card",
    "write_video_card",
]
