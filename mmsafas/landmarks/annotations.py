"""Images that are annotated with ``.pts`` files."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.csv_files import read_text
from mmsafas.media.images import IMAGE_SUFFIXES, get_suffix, is_hidden

MAX_POINTS = 500


class Annotation(NamedTuple):
    """An image file and its landmarks."""

    image_path: Path
    points: np.ndarray  # (points, 2); NaN where a point is missing
    visible: np.ndarray | None  # None if the file has no visibility column


def read_pts(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Read lines of ``x y`` or ``x y visible`` in braces. ``nan nan`` and ``-1 -1`` are missing."""
    text = read_text(path)
    if not (body := re.search(r"\{(.*)\}", text, re.DOTALL)):
        raise UserError(f"{path} is not a .pts file: it has no list of points in braces")
    rows: list[list[float]] = []
    for line_number, line in enumerate(body[1].split("\n"), text.count("\n", 0, body.start()) + 1):
        try:
            values = [float(value.replace(",", ".")) for value in line.split()]
            if values and (len(values) not in (2, 3) or (rows and len(values) != len(rows[0]))):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{path}, line {line_number}: expected `x y` or `x y visible`"
            ) from None
        rows += [values] if values else []
    declared = re.search(r"n_points:\s*(\d+)", text, re.IGNORECASE)
    if declared and int(declared[1]) != len(rows):
        raise UserError(f"{path} declares {declared[1]} points but lists {len(rows)}")
    if not 3 <= len(rows) <= MAX_POINTS:
        raise UserError(f"{path} has {len(rows)} points; 3 to {MAX_POINTS} are supported")
    table = np.array(rows)
    points = table[:, :2]
    points[(points == -1).all(1) | ~np.isfinite(points).all(1)] = np.nan
    return points, table[:, 2] > 0.5 if table.shape[1] == 3 else None


def read_annotations(directory: Path) -> list[Annotation]:
    """Read every ``.pts`` file below ``directory``. Each needs an image of the same name."""
    files = [path for path in sorted(directory.rglob("*")) if not is_hidden(path.name)]
    images = {p.with_suffix(""): p for p in files if get_suffix(p.name) in IMAGE_SUFFIXES}
    annotations: list[Annotation] = []
    for path in (path for path in files if get_suffix(path.name) == ".pts"):
        if path.with_suffix("") not in images:
            raise UserError(f"{path} has no image of the same name")
        annotations.append(Annotation(images[path.with_suffix("")], *read_pts(path)))
        if (count := len(annotations[-1].points)) != (expected := len(annotations[0].points)):
            other = f"that of {annotations[0].image_path.name} has {expected}"
            raise UserError(f"the point counts differ: {path} has {count}, and {other}")
    return annotations
