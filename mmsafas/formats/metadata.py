"""The metadata of domains and models, which is stored with them and validated when it is read."""

from copy import replace
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, field

from mmsafas.errors import UserError
from mmsafas.formats.migration import MODEL_FORMAT_VERSION, migrate_model_metadata
from mmsafas.utils.records import Record

#: The format of a run's state and of domain metadata, which is part of a data root's fingerprint.
FORMAT_VERSION = 2
#: The fraction of a crop's area in SA-FAS's test view.
TEST_AREA = 0.9
#: The widest view, as a multiple of the face's size. Preparation keeps this much of a frame.
MAX_CONTEXT = 4.0
MAX_VIEW_SIZE = 2048

DetectorName = Literal["mtcnn", "yunet"]
Stage = Literal["training", "adaptation", "calibration"]
_Origin = Literal["default", "validation", "calibration", "adaptation"]
_Count = Annotated[int, Meta(ge=1)]
_Fraction = Annotated[float, Meta(gt=0, le=1)]


class CropRule(Record, frozen=True):
    """How frames become crops. With ``whole_frames``, the defaults are the SA-FAS authors'.

    Attributes:
        margin: Added on each side, as a fraction of the box's width or height.
        every: The stride between processed frames.
        max_frames: The maximum number of crops from one video.
        lossless: Store PNG instead of JPEG at quality 98.
        whole_frames: Detect in each frame at full size, instead of tracking a face.
    """

    detector: DetectorName = field(name="detector", default="mtcnn")
    margin: Annotated[float, Meta(ge=0, le=2)] = field(name="margin", default=0.0)
    every: _Count = field(name="every", default=5)
    max_frames: _Count = field(name="max_frames", default=200)
    lossless: bool = field(name="lossless", default=False)
    whole_frames: bool = field(name="whole_frames", default=False)

    @property
    def suffix(self) -> str:
        return ".png" if self.lossless else ".jpg"


class FaceView(Record, frozen=True):
    """The square image of a face that is the input of one branch of a model.

    Attributes:
        size: The side in pixels.
        context: The side of a context crop, as a multiple of the face's size. None takes the view
            from the face crop alone.
        area: The fraction of a face crop's area that is in the view.
        resampling: ``bilinear`` downscales without a filter, for networks that were trained so.
        channels: The order that the branch's weights expect. Views are always passed as RGB, and
            the model reorders them.
    """

    size: Annotated[int, Meta(ge=1, le=MAX_VIEW_SIZE)] = field(name="size")
    context: Annotated[float, Meta(ge=1, le=MAX_CONTEXT)] | None = field(
        name="context", default=None
    )
    area: _Fraction = field(name="area", default=TEST_AREA)
    resampling: Literal["antialiased", "bilinear"] = field(name="resampling", default="antialiased")
    channels: Literal["rgb", "bgr"] = field(name="channels", default="rgb")


class SeenDomain(Record, frozen=True):
    """Data that a model's weights or threshold were fitted to.

    Attributes:
        signature: Digests of a few of its samples, which identify it under another name.
        stage: The step that used the data. Calibration changes the threshold and no weight.
    """

    name: str = field(name="name")
    signature: tuple[str, ...] = field(name="signature", default=())
    stage: Stage = field(name="stage", default="training")


class ModelMetadata(Record, frozen=True, kw_only=True):
    """Everything besides the weights that is needed to use a checkpoint or a bundle.

    Attributes:
        views: One for each branch of the model.
        eval_frames: The number of scored frames of a video in a benchmark; None for all.
        threshold_source: The threshold's provenance as text for display. No code parses it.
        threshold_origin: The step that set the threshold.
        threshold_data: The names of the data that the threshold was set on.
        threshold_detector: The face detector of the samples in a calibration or an adaptation.
            None for other origins, for inputs that were face crops, and for formats 1 and 2.
        sources: The domains of the latest training, in the order of the hyperplanes.
        protocol: The training protocol's definition, unless ``sources`` and ``target`` define it.
        lineage: All data that any training, adaptation or calibration of the model has seen.
        custom_test_steps: Transforms of the test pipeline that only the test loop can apply.
        model: The config that rebuilds the network. Only a checkpoint has it.
        checksums: The sha256 of each other file, by name. Only a bundle has them.
    """

    views: Annotated[tuple[FaceView, ...], Meta(min_length=1)] = field(name="views")
    crop_rule: CropRule = field(name="crop_rule")
    eval_frames: _Count | None = field(name="eval_frames")
    threshold: _Fraction = field(name="threshold")
    threshold_source: str = field(name="threshold_source")
    threshold_origin: _Origin = field(name="threshold_origin", default="default")
    threshold_data: tuple[str, ...] = field(name="threshold_data", default=())
    threshold_detector: DetectorName | None = field(name="threshold_detector", default=None)
    sources: tuple[str, ...] = field(name="sources")
    simulated: bool = field(name="simulated")
    target: str | None = field(name="target", default=None)
    protocol: dict[str, Any] | None = field(name="protocol", default=None)
    lineage: tuple[SeenDomain, ...] = field(name="lineage", default=())
    custom_test_steps: tuple[str, ...] = field(name="custom_test_steps", default=())
    model: dict[str, Any] | None = field(name="model", default=None)
    checksums: dict[str, str] = field(name="checksums", default_factory=dict)

    @property
    def needs_crop(self) -> bool:
        return any(view.context is None for view in self.views)

    @property
    def needs_context(self) -> bool:
        return any(view.context is not None for view in self.views)

    @property
    def has_camera_threshold(self) -> bool:
        """Whether ``calibrate`` or ``adapt`` set the threshold for a user's camera."""
        return self.threshold_origin in ("calibration", "adaptation")

    def replace_validation_threshold(self, threshold: float, description: str) -> ModelMetadata:
        """Return a copy whose ``threshold`` was selected on validation data of the sources."""
        return replace(
            self,
            threshold=threshold,
            threshold_source=description,
            threshold_origin="validation",
            threshold_data=self.sources,
            threshold_detector=None,
        )

    @classmethod
    def from_stored(cls, stored: Any, origin: object) -> Self:
        """Validate metadata of any released format. ``origin`` names its file in errors."""
        values = migrate_model_metadata(stored, origin)
        try:
            return cls.from_dict(values)
        except UserError as error:
            raise UserError(f"{origin} has corrupt metadata: {error}") from None

    def to_stored(self) -> dict[str, Any]:
        """Return the current format. ``input_size`` and ``test_area`` repeat the first view's."""
        first_view = {"input_size": self.views[0].size, "test_area": self.views[0].area}
        return {"format": MODEL_FORMAT_VERSION, **first_view, **self.to_dict()}


class DomainMetadata(Record, frozen=True, kw_only=True):
    """How a domain was prepared.

    Attributes:
        layout: The name of the layout that read it, or of the generator that wrote it.
        cropped: The inputs were already crops, so ``crop_rule`` is only the user's declaration.
        source: The location or description of the inputs.
    """

    layout: str = field(name="layout")
    crop_rule: CropRule = field(name="crop_rule")
    cropped: bool = field(name="cropped")
    simulated: bool = field(name="simulated")
    source: str | None = field(name="source", default=None)
