"""Simulated shots as the files on a DJI card."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from opvm.arrays import Pixels
from opvm.simulation.aircraft import FOCAL_35MM, MAKE
from opvm.simulation.card import START, card_file
from opvm.simulation.shots import Shot


class ShotFiles(NamedTuple):
    rgb: Path
    ir: Path


def write_photo_card(
    folder: Path | str, shots: Iterable[Shot], *, tiff: bool = False, start: datetime = START
) -> list[ShotFiles]:
    """Writes each shot as `_V.JPG` and a white-hot `_T.JPG`, or with `tiff` a 16-bit `_T.TIFF`."""
    written = []
    for number, shot in enumerate(shots, 1):
        taken = start + timedelta(seconds=shot.time_s)
        files = ShotFiles(
            *(card_file(folder, start, taken, number, end) for end in ("V.JPG", "T.TIFF" if tiff else "T.JPG"))
        )
        _save(files.rgb, shot.rgb, shot, taken, thermal=False)
        _save(files.ir, shot.ir if tiff else shot.ir_8bit, shot, taken, thermal=True)
        written.append(files)
    return written


def _save(path: Path, pixels: Pixels, shot: Shot, taken: datetime, *, thermal: bool) -> None:
    exif, xmp = _exif(shot, taken, thermal=thermal), _xmp(shot, thermal=thermal)
    if path.suffix == ".TIFF":
        exif[Base.XMLPacket] = xmp
        Image.fromarray(pixels).save(path, exif=exif.tobytes())
    else:
        Image.fromarray(pixels).save(path, exif=exif, xmp=xmp, quality=92)


def _exif(shot: Shot, taken: datetime, *, thermal: bool) -> Image.Exif:
    aircraft, stamp, exif = shot.aircraft, f"{taken:%Y:%m:%d %H:%M:%S}", Image.Exif()
    exif.update({Base.Make: MAKE, Base.Model: aircraft.model, Base.DateTime: stamp})
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: stamp,
        Base.BodySerialNumber: aircraft.serial,
        Base.DigitalZoomRatio: 1.0 if thermal else aircraft.zoom,
        Base.FocalLengthIn35mmFilm: round(FOCAL_35MM / aircraft.ir_share if thermal else FOCAL_35MM * aircraft.zoom),
    }
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: _sexagesimal(shot.lat),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: _sexagesimal(shot.lon),
        GPS.GPSAltitudeRef: b"\0",
        GPS.GPSAltitude: round(shot.pose.altitude_m, 3),
    }
    return exif


def _sexagesimal(degrees: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(degrees * 3600, 60)
    return *divmod(minutes, 60), round(seconds, 4)


def _xmp(shot: Shot, *, thermal: bool) -> bytes:
    yaw, pitch, roll = shot.pose.gimbal_deg
    tags = {
        "ImageSource": "InfraredCamera" if thermal else "WideCamera",
        "GpsLatitude": f"{shot.lat:+.8f}",
        "GpsLongitude": f"{shot.lon:+.8f}",
        "AbsoluteAltitude": f"{shot.pose.altitude_m:+.3f}",
        "RelativeAltitude": f"{shot.height_m:+.3f}",
        "GimbalRollDegree": f"{roll:+.2f}",
        "GimbalYawDegree": f"{yaw:+.2f}",
        "GimbalPitchDegree": f"{pitch:+.2f}",
        "FlightYawDegree": f"{yaw:+.2f}",
    }
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in tags.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {attributes}/>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()
