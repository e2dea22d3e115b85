"""The response schemas of the OpenAPI document."""

from typing import Literal

from pydantic import BaseModel, Field

from mmsafas.formats.metadata import DetectorName
from mmsafas.inference.aggregation import Decision


class LivenessResponse(BaseModel):
    """The object that `mmsafas infer --json` prints."""

    input: str
    decision: Decision = Field(description="Accept only `live`.")
    reason: str | None = Field(description="The cause of the decision, and its remedy.")
    live_score: float | None = Field(
        None, description="The lowest live probability of the faces. Requires `--scores`."
    )
    threshold: float
    threshold_source: str
    polarity: str
    detector: DetectorName | None = Field(description="Null if the inputs are face crops.")
    detector_is_fallback: bool = Field(description="MTCNN was used because YuNet is unavailable.")
    box: list[int] | None = Field(description="Left, top, right and bottom of the scored face.")
    frame: int | None = Field(description="The frame that the box belongs to.")
    turned: int = Field(description="The rotation in degrees that made the image upright.")
    faces: int | None = Field(
        description="The face count. Faces at least a third as wide as the largest are scored."
    )
    frames_seen: int
    frames_scored: int
    coverage: float = Field(description="The fraction of frames with a usable face.")
    occlusion: float | None


class ErrorResponse(BaseModel):
    """A failed request. It has a ``decision``, for clients that ignore the HTTP status."""

    decision: Literal["error"]
    reason: str


class HealthResponse(BaseModel):
    """The status and version of a running server."""

    status: Literal["ok"]
    version: str
