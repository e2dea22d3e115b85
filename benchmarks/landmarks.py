"""Landmark accuracy on held-out subjects.

    python -m benchmarks.landmarks PTS_DIRECTORY

Points 0 and 1 must be the eye centres. The occluders are triangles and stars cut from two
photographs, unlike the ellipses and boxes of noise that fitting pastes.
"""

import sys
from copy import replace
from pathlib import Path

import cv2
import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.metrics import precision_recall_curve

from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.landmarks.annotations import read_annotations
from mmsafas.landmarks.fitting import fit_cascade, locate_faces
from mmsafas.landmarks.occluders import is_covered
from mmsafas.media.images import read_image


def generate_occluded_photos(annotations, copies=10):
    rng, textures = np.random.default_rng(0), load_sample_images().images
    for annotation in annotations:
        photo, points = read_image(annotation.image_path), annotation.points
        eye_distance = np.linalg.norm(points[0] - points[1])
        for copy in range(copies):
            radii = np.ones(3) if copy % 2 else np.tile([1, 0.55], 5)
            angles = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
            outline = (
                rng.uniform(0.6, 1.2) * eye_distance * (radii * [np.cos(angles), np.sin(angles)]).T
            )
            corners = (rng.choice(points) + outline).astype(np.int32)
            mask = cv2.fillPoly(np.zeros(photo.shape[:2], np.uint8), [corners], 1) > 0
            texture = np.roll(textures[rng.integers(2)], rng.integers(400, size=2), (0, 1))
            image = np.where(mask[..., None], cv2.resize(texture, photo.shape[1::-1]), photo)
            yield image, points, is_covered(mask, points), eye_distance


def evaluate_cascade(training, held_out):
    faces, _ = locate_faces(training)
    full = fit_cascade(faces)
    models = {
        "mean shape": replace(full, stages=[]),
        "cascade without visibility": fit_cascade(faces, with_visibility=False),
        "cascade": full,
    }
    tests = [
        (*case, find_faces(load_detector("mtcnn"), case[0]))
        for case in generate_occluded_photos(held_out)
    ]
    detected = [case for case in tests if case[-1]]
    occluded = np.concatenate([case[2] for case in detected])
    print(f"{len(faces)} fitted, {len(held_out)} held out; face in {len(detected)} of {len(tests)}")
    print(f"{occluded.mean():.1%} of the points are occluded")
    for name, model in models.items():
        errors, visibility = [], []
        for image, points, _, eye_distance, boxes in detected:
            predicted, visible = model.predict(image, boxes[0])
            errors += list(np.linalg.norm(predicted - points, axis=1) / eye_distance)
            visibility += list(visible)
        precision, recall, _ = precision_recall_curve(occluded, -np.array(visibility))
        print(
            f"{name}: error {np.mean(errors):.2%} of the eye distance, "
            f"{np.mean(errors, where=occluded):.2%} on occluded points; "
            f"recall {recall[precision >= 0.8].max():.1%} at 80% precision"
        )


if __name__ == "__main__":
    annotations = read_annotations(Path(sys.argv[1]))
    evaluate_cascade(
        [annotation for n, annotation in enumerate(annotations) if n % 4], annotations[::4]
    )
