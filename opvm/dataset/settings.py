"""How pairs are built. A dataset keeps the settings of its first build."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from opvm.errors import BadFileError, OpvmError
from opvm.shipped import find_file
from opvm.yaml_files import read_yaml, validated

Side = Annotated[int, Field(ge=32, le=8192)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    size: tuple[Side, Side] | None = None  # width, height; None follows the cameras
    max_error_px: float = Field(default=2.0, gt=0)
    error_grid: Literal["thermal", "output"] = "thermal"  # whose pixels max_error_px counts
    jpeg_quality: int = Field(default=95, ge=50, le=100)
    height_range_m: tuple[float, float] | None = None
    min_new_view: float = Field(default=0.2, gt=0, le=1)  # the share of a view that must be new for a frame to be kept
    max_pairs_per_second: float = Field(default=2.0, gt=0, le=60)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.height_range_m and self.height_range_m[0] >= self.height_range_m[1]:
            raise ValueError("height_range_m must be [lowest, highest]")
        if self.error_grid == "thermal" and self.max_error_px > 2:
            raise ValueError("max_error_px can be at most 2 thermal pixels")
        return self


class Recipe(Settings):
    """Settings in a file, with the classes that a new dataset starts with."""

    classes: list[str] = []
    class_map: str | None = None  # a file, or the name of one in annotations/

    def asked(self) -> dict[str, Any]:
        """The settings that the file states."""
        return self.model_dump(include=set(Settings.model_fields), exclude_unset=True)


def read_recipe(name: Path | str) -> Recipe:
    path = find_file(name, "pipelines")
    if (content := read_yaml(path)) is None:
        raise BadFileError(path, "it states no setting", "Check that it was saved")
    return validated(Recipe, content, path)


def settled(stored: Settings | None, asked: dict[str, Any], dataset: Path) -> Settings:
    """The settings for a build: the dataset's own if it has any, which `asked` may repeat but not change."""
    wanted = validated(Settings, asked, dataset)
    if stored is None:
        return wanted
    conflicts = [
        f"{key} is {getattr(stored, key)} there, not {getattr(wanted, key)}"
        for key in asked
        if getattr(stored, key) != getattr(wanted, key)
    ]
    if conflicts:
        raise OpvmError(
            f"{dataset} was built with other settings: {'; '.join(conflicts)}. "
            "Leave them out to use the dataset's own, or build into a new folder."
        )
    return stored
