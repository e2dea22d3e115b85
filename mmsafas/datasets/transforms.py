"""Pipeline transforms.

As in all mm pipelines, ``img`` is a BGR array. After a transform that makes several images, it is a
list of them.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from mmsafas.augmentation.attacks import ATTACKS, to_bytes, to_float
from mmsafas.augmentation.conditions import apply_random_conditions
from mmsafas.augmentation.scene_attacks import SCENE_ATTACKS, SceneAttack
from mmsafas.augmentation.scenes import DEGRADE_PROBABILITY, NARROW_PROBABILITY, sample_scene_views
from mmsafas.config.loading import MODEL_VIEWS, map_dicts
from mmsafas.errors import UserError
from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box
from mmsafas.faces.views import make_evaluation_view, sample_random_view, warp_view
from mmsafas.formats.metadata import FaceView
from mmsafas.media.images import require_image
from mmsafas.registry import TRANSFORMS

type Sample = dict[str, Any]
type Views = Sequence[FaceView | dict[str, Any]]


class ViewStep:
    """Base of the transforms that produce the model's input images, one for each branch.

    Args:
        size: The side of a single tight view in pixels. It takes precedence over ``model_views``.
        model_views: The ``views`` of a ``FASClassifier``. In a config, ``FASRunner`` sets them.
    """

    def __init__(self, size: int | None = None, model_views: Views = ()) -> None:
        if not size and not model_views:
            raise UserError(
                f"{type(self).__name__} requires size or model_views; with a FASClassifier, use "
                "the config that a run saved, or run the tool through `mmsafas stock`"
            )
        views = [FaceView(size)] if size else model_views
        self.views = tuple(FaceView.from_dict(v) if isinstance(v, dict) else v for v in views)

    @property
    def needs_context(self) -> bool:
        """Whether any view is a context crop."""
        return any(view.context is not None for view in self.views)


def bind_views(config: Any, views: Sequence[FaceView]) -> Any:
    """Return a copy of ``config`` in which each ``ViewStep`` has ``views`` as ``model_views``."""

    def bind_step(part: dict[str, Any]) -> dict[str, Any]:
        step = part.get("type")
        step = TRANSFORMS.module_dict.get(str(step).removeprefix("mmsafas."), step)
        if views and isinstance(step, type) and issubclass(step, ViewStep):
            return part | {MODEL_VIEWS: [view.to_dict() for view in views]}
        return part

    return map_dicts(bind_step, config)


def get_sample_rng(sample: Sample) -> np.random.Generator:
    """Return the generator from ``FASDataset``, or for other data sets a globally seeded one."""
    return sample.get("rng") or np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002


@TRANSFORMS.register_module()
class RandomViews(ViewStep):
    """Make tight views by rotation, square crop and flip, with one warp for each view.

    ``img`` becomes ``num_views`` uint8 images ``(size, size, 3)`` for each branch. In
    ``FASDataset``, each later transform is applied to each image separately.

    Args:
        num_views: The number of independently augmented views of a sample.
        area: The minimum and maximum fraction of the image in a view.
        degrees: The maximum rotation in either direction.
        flip: The probability of a horizontal flip.
        size: The side of a view in pixels. The default is the model's input size.
        model_views: The ``views`` of a ``FASClassifier``. In a config, ``FASRunner`` sets them.

    Raises:
        UserError: An argument is out of range, or the model has a context view.
    """

    def __init__(
        self,
        num_views: int = 2,
        area: Sequence[float] = (0.2, 1.0),
        degrees: float = 180.0,
        flip: float = 0.5,
        size: int | None = None,
        model_views: Views = (),
    ) -> None:
        super().__init__(size, model_views)
        if self.needs_context:
            raise UserError(f"RandomViews makes tight views; use RandomScenes for {self.views}")
        if not isinstance(degrees, int | float):
            raise UserError(f"RandomViews requires a number as degrees, got {degrees!r}")
        if np.shape(area) != (2,) or not 0 < area[0] <= area[1] <= 1:
            raise UserError(f"RandomViews requires area=(min, max) within (0, 1], got {area!r}")
        self.num_views, self.area, self.degrees, self.flip = num_views, area, degrees, flip

    def __call__(self, sample: Sample) -> Sample:
        image, rng, images = sample["img"], get_sample_rng(sample), []
        height, width = image.shape[:2]
        for _ in range(self.num_views):
            square = sample_random_view(height, width, rng, self.area, self.degrees, self.flip)
            images += [
                warp_view(image, square, view.size, antialias=view.resampling == "antialiased")
                for view in self.views
            ]
        return sample | {"img": images if len(images) > 1 else images[0]}


@TRANSFORMS.register_module()
class RandomScenes(ViewStep):
    """Make views for a model with context crops, each under simulated camera conditions.

    ``img`` becomes ``num_views`` uint8 images for each branch. Within a view, all branches get the
    same conditions.

    Args:
        num_views: The number of independently augmented views of a sample.
        narrow: The probability that the frame ends close to the face, which hides any bezel.
        degrade: The probability of downscaling, and that of JPEG compression. Blur has half of it.
        model_views: The ``views`` of a ``FASClassifier``. In a config, ``FASRunner`` sets them.

    Raises:
        UserError: The model has no context view.
    """

    def __init__(
        self,
        num_views: int = 2,
        narrow: float = NARROW_PROBABILITY,
        degrade: float = DEGRADE_PROBABILITY,
        model_views: Views = (),
    ) -> None:
        super().__init__(model_views=model_views)
        if not self.needs_context:
            raise UserError(f"RandomScenes makes context views; use RandomViews for {self.views}")
        self.num_views, self.narrow, self.degrade = num_views, narrow, degrade

    def __call__(self, sample: Sample) -> Sample:
        crop, context_image = sample.get("crop"), ContextImage(sample["img"], sample["face"])
        rng, images = get_sample_rng(sample), []
        for _ in range(self.num_views):
            images += sample_scene_views(
                self.views, crop, context_image, rng, self.narrow, self.degrade
            )
        return sample | {"img": images if len(images) > 1 else images[0]}


@TRANSFORMS.register_module()
class CenterView(ViewStep):
    """Make the test view of each branch, exactly as inference does.

    It is a complete pipeline for mmpretrain's inferencer and tools, which pass a face crop as
    ``img`` or ``img_path`` and expect ``inputs`` of shape ``(3, size, size)``.

    Args:
        area: A tight view is the centered square with this fraction of the crop's area, or the
            largest that fits. The default is 0.9.
        size: The side of the view in pixels. The default is the model's input size.
        model_views: The ``views`` of a ``FASClassifier``. In a config, ``FASRunner`` sets them.
    """

    def __init__(
        self, area: float | None = None, size: int | None = None, model_views: Views = ()
    ) -> None:
        super().__init__(size, model_views)
        self.views = tuple(replace(view, area=area or view.area) for view in self.views)

    def __call__(self, sample: Sample) -> Sample:
        if "img" not in sample:
            sample["img"] = cv2.cvtColor(require_image(Path(sample["img_path"])), cv2.COLOR_RGB2BGR)
        crop, context_image = sample["img"], None
        if self.needs_context:
            if "face" not in sample:
                raise UserError("this model needs the context around the face, but got only a crop")
            crop, context_image = sample.get("crop"), ContextImage(sample["img"], sample["face"])
        images = [make_evaluation_view(view, crop, context_image) for view in self.views]
        image = images if len(images) > 1 else images[0]
        if "clip" in sample:  # from FASDataset, which makes tensors only where they are needed
            return sample | {"img": image}
        return sample | {"img": image, "inputs": to_tensors(image)}


def to_tensors(image: np.ndarray | list[np.ndarray]) -> Any:
    """Convert ``image`` to mmpretrain's ``inputs``: ``(3, H, W)``, or a list of those."""
    if isinstance(image, list):
        return list(map(to_tensors, image))
    return torch.from_numpy(np.ascontiguousarray(image)).permute(2, 0, 1)


class EachView:
    """Apply a single-image transform to each image of a sample, with independent random draws."""

    def __init__(self, step: Callable[[Sample], Sample]) -> None:
        self.step = step

    def __call__(self, sample: Sample) -> Sample:
        if not isinstance(sample["img"], list):
            return self.step(sample)
        return sample | {"img": [self.step(sample | {"img": img})["img"] for img in sample["img"]]}


@TRANSFORMS.register_module()
class SimulateAttacks:
    """Turn a fraction of the live samples into attacks, and change their label.

    It goes before the views, so that all of them show the attack. ``print`` and ``replay`` share
    their code with ``mmsafas synth``, so their results on that corpus are optimistically biased.

    Args:
        share: The probability that a live sample becomes an attack, in [0, 1).
        kinds: The attack types to draw from, with equal probability for each entry. ``print`` and
            ``replay`` add a texture. ``paper_mask``, ``cutout``, ``device_replay``,
            ``screen_recapture`` and ``print_recapture`` compose a new scene.

    Raises:
        UserError: An argument is out of range.
    """

    def __init__(self, share: float = 0.2, kinds: Sequence[str] = tuple(ATTACKS)) -> None:
        if not 0 <= share < 1:
            raise UserError(f"SimulateAttacks requires share in [0, 1), got {share}")
        names = [*ATTACKS, *SCENE_ATTACKS]
        if not kinds or set(kinds) - set(names):
            raise UserError(f"SimulateAttacks requires kinds among {names}, got {kinds}")
        self.share, self.kinds = share, kinds

    def __call__(self, sample: Sample) -> Sample:
        rng = get_sample_rng(sample)
        if sample["gt_label"] != 1 or rng.random() >= self.share:
            return sample
        name = self.kinds[int(rng.integers(len(self.kinds)))]
        attack = SCENE_ATTACKS.get(name) or partial(_add_texture, name)
        return _transform_scene(sample, attack, rng) | {"gt_label": 0}


@TRANSFORMS.register_module()
class SimulateConditions:
    """Apply random capture conditions to both classes, so that none of them predicts the label.

    They are glasses, medical masks, a blurred background, camera roll, lens flare, a webcam's
    tones, low light and grayscale. It goes after ``SimulateAttacks`` and before the views.
    """

    def __call__(self, sample: Sample) -> Sample:
        return _transform_scene(sample, apply_random_conditions, get_sample_rng(sample))


def _add_texture(name: str, scene: ContextImage, rng: np.random.Generator) -> ContextImage:
    rgb = to_bytes(ATTACKS[name](to_float(scene.image[..., ::-1]), rng))
    return scene._replace(image=cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))


def _transform_scene(sample: Sample, transform: SceneAttack, rng: np.random.Generator) -> Sample:
    """Transform the sample's context image and its face crop, with the same random draws."""

    def transform_crop(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        image, face = transform(ContextImage(crop, Box(0, 0, *crop.shape[1::-1])), rng)
        left, top, right, bottom = face.to_pixels(image)
        return np.ascontiguousarray(image[top:bottom, left:right])

    if "face" not in sample:
        return sample | {"img": transform_crop(sample["img"], rng)}
    if "crop" in sample:
        sample = sample | {"crop": transform_crop(sample["crop"], deepcopy(rng))}
    image, face = transform(ContextImage(sample["img"], sample["face"]), rng)
    return sample | {"img": image, "face": face}
