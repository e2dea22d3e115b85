"""Extraction of one sample's images, which runs in a worker process."""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmsafas.faces.clip import NoFaceError, crop_frames, is_video, read_frames
from mmsafas.faces.context import ContextImage
from mmsafas.faces.crop import Box, encode_crop
from mmsafas.faces.detection import load_detector
from mmsafas.faces.tracking import FaceTracker
from mmsafas.formats.manifest import format_context_boxes, parse_context_boxes, parse_frame_number
from mmsafas.formats.metadata import CropRule
from mmsafas.media.images import MediaDecodeError, read_image
from mmsafas.prepare.context_frames import ContextSampler, trim_context_image
from mmsafas.prepare.full_frames import FullFrameSearch
from mmsafas.prepare.image_files import get_crop_prefix, write_image_file
from mmsafas.prepare.image_metadata import encode_without_metadata
from mmsafas.prepare.journal import JournalEntry
from mmsafas.prepare.labeled_face import LabeledFace
from mmsafas.prepare.tree import Sample


@dataclass(frozen=True)
class Extractor:
    """Writes the crops and context images of samples.

    Failure messages are stored in the manifest, so they are part of a data root's fingerprint.

    Attributes:
        source_directory: The root of the source tree.
        output_directory: The domain's directory.
        rule: How frames become crops.
        cropped: Whether the inputs are face crops already, which have no context images.
        yunet_weights: The weights file, if the detector is YuNet.
        stores_context: Whether to store context images.
    """

    source_directory: Path
    output_directory: Path
    rule: CropRule
    cropped: bool
    yunet_weights: Path | None
    stores_context: bool

    def __call__(self, task: tuple[Sample, str, JournalEntry | None]) -> JournalEntry:
        """Extract a sample, given with its source fingerprint and its previous entry.

        If the previous entry has that fingerprint, only the context images are added. If the
        source cannot be decoded, the previous entry is returned with ``failure`` set.
        """
        sample, fingerprint, previous = task
        is_current = previous is not None and previous.fingerprint == fingerprint
        try:
            return self._extract_sample(sample, fingerprint, previous if is_current else None)
        except (MediaDecodeError, cv2.error) as error:
            failure = str(error) if isinstance(error, MediaDecodeError) else "it cannot be decoded"
            if previous and (is_current or not isinstance(error, NoFaceError)):
                return previous._replace(failure=failure)
            return JournalEntry(sample.path, fingerprint, "", failure)

    def is_outdated(self, entry: JournalEntry | None, fingerprint: str) -> bool:
        """Return whether a sample is new, has changed, or lacks the requested context images."""
        if entry is None or not fingerprint:
            return entry is None
        lacks_context = self.stores_context and not (self.cropped or entry.context_boxes)
        return entry.fingerprint != fingerprint or lacks_context

    def sanitize_images(self, entry: JournalEntry) -> JournalEntry:
        """Strip and trim the images that an older release copied unchanged. Needs no source."""
        prefix = self.output_directory / entry.crop_prefix

        def sanitize_image(name: str, box: Box | None = None) -> tuple[str, Box | None]:
            original = Path(f"{prefix}{name}").read_bytes()
            image = decoded = read_image(original)
            if box is not None:
                image, box = trim_context_image(ContextImage(decoded, box))
            suffix, data = encode_without_metadata(image, original if image is decoded else b"")
            if data != original:
                suffix = suffix if box is None else f".wide{suffix}"
                name = write_image_file(prefix, parse_frame_number(name), suffix, data)
            return name, box

        try:
            names = [sanitize_image(n)[0] if self.cropped else n for n in entry.frames.split()]
            stored = parse_context_boxes(entry.context_boxes).items()
            sanitized = (sanitize_image(name, Box(*box)) for name, box in stored)
            boxes = format_context_boxes({name: box for name, box in sanitized if box})
        except MediaDecodeError, ValueError:
            return entry._replace(fingerprint="", failure="a stored image is corrupt")
        return entry._replace(frames=" ".join(names), context_boxes=boxes, is_sanitized=True)

    def _extract_sample(
        self, sample: Sample, fingerprint: str, reusable: JournalEntry | None
    ) -> JournalEntry:
        files = [self.source_directory / name for name in sample.files]
        if files[0].is_dir():
            raise MediaDecodeError("the folder holds no image")
        prefix = self.output_directory / get_crop_prefix(sample.path)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        names = reusable.frames.split() if reusable else []
        reused_frames = set(map(parse_frame_number, names))
        are_images = len(files) > 1 or not is_video(files[0])
        tracker = self._create_tracker(sample, are_images)
        single_image = read_image(files[0]) if are_images and len(files) == 1 else None
        skipped: list[str] = []
        rule = replace(self.rule, every=1) if isinstance(tracker, FullFrameSearch) else self.rule
        frames = read_frames(files, rule, skipped) if single_image is None else [(0, single_image)]
        context_sampler = ContextSampler()
        for crop in crop_frames(frames, rule, tracker):
            if reusable is None:
                if self.cropped and are_images:
                    encoded = encode_without_metadata(crop.image, files[crop.frame].read_bytes())
                else:
                    encoded = rule.suffix, encode_crop(rule, crop.image)
                names.append(write_image_file(prefix, crop.frame, *encoded))
            elif crop.frame not in reused_frames:
                continue
            if self.stores_context and crop.box is not None:
                context_sampler.add_frame(crop.frame, crop.scene, crop.box)

        boxes = {}
        for frame_number, (image, box) in context_sampler.selected:
            if single_image is not None:
                original = files[0].read_bytes() if np.array_equal(image, single_image) else b""
                suffix, data = encode_without_metadata(image, original)
            else:
                suffix, data = rule.suffix, encode_crop(rule, image)
            boxes[write_image_file(prefix, frame_number, f".wide{suffix}", data)] = box
        remarks = [f"skipped {description}" for description in skipped]
        if tracker and tracker.max_face_count > 1:
            remarks.append(f"followed the largest of {tracker.max_face_count} faces")
        if isinstance(tracker, LabeledFace) and tracker.remark:
            remarks.append(tracker.remark)
        remark, context = "; ".join(remarks), format_context_boxes(boxes)
        return JournalEntry(sample.path, fingerprint, " ".join(names), "", remark, context, True)

    def _create_tracker(self, sample: Sample, are_images: bool) -> FaceTracker | None:
        if self.cropped:
            return None
        detector = load_detector(self.rule.detector, self.yunet_weights)
        if self.rule.whole_frames:
            return FullFrameSearch(detector, 1 if are_images else self.rule.every)
        if sample.box_file:
            return LabeledFace(detector, self.source_directory / sample.box_file)
        return FaceTracker(detector)
