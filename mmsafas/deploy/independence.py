"""Groups of dependent samples: those that share a recording, a subject or a near-duplicate."""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsafas.formats.metadata import FaceView
from mmsafas.protocols.grouping import index_groups

#: Faces whose thumbnails correlate this well are one image, or neighboring frames. Different
#: subjects reached 0.94 in photos, and 0.959 in drawings.
MIN_DUPLICATE_CORRELATION = 0.96
THUMBNAIL_SIDE = 24
#: A face is compared with this many that follow it. Exact copies are found at any distance.
_NEIGHBOR_COUNT, _BLOCK_SIZE = 4096, 512


def make_thumbnail(image: np.ndarray, view: FaceView) -> np.ndarray:
    """Return the face in ``image`` as a unit vector, robust to recompression and brightness."""
    # The context is left out, since a fixed camera has the same background for every subject.
    border = int(len(image) * (1 - 1 / (view.context or 1)) / 2)
    inner = slice(border, -border or None)
    face = cv2.cvtColor(image[inner, inner], cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(face, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).ravel()
    centered = thumbnail.astype(np.float32) - np.float32(thumbnail.mean())
    return centered / max(float(np.linalg.norm(centered)), 1e-6)


def group_duplicates(thumbnails: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """Return group indices that are equal for copies, and for near-duplicates of one class.

    A sample that was not acquired has a thumbnail of zeros, and is its own group.
    """
    digests = [str(hash(row.tobytes())) if row.any() else "" for row in thumbnails]
    edges = [_link_to_first(index_groups(np.array(digests)))]
    for rows in (np.flatnonzero(is_live), np.flatnonzero(~is_live)):
        for start in range(0, len(rows), _BLOCK_SIZE):
            window = rows[start : start + _BLOCK_SIZE + _NEIGHBOR_COUNT]
            vectors = thumbnails[window]
            is_similar = vectors[:_BLOCK_SIZE] @ vectors.T >= MIN_DUPLICATE_CORRELATION
            # Up to 2.4 million similar pairs reduce to one edge for each row of the window.
            components = _label_components(np.stack(np.nonzero(is_similar)), len(window))
            edges.append(window[_link_to_first(components)])
    return _label_components(np.concatenate(edges, axis=1), len(thumbnails))


def merge_groups(duplicates: np.ndarray, *name_columns: np.ndarray) -> np.ndarray:
    """Return group indices that are equal where a duplicate or any non-empty name is shared."""
    edges = [_link_to_first(groups) for groups in (duplicates, *map(index_groups, name_columns))]
    return _label_components(np.concatenate(edges, axis=1), len(duplicates))


def name_independent_groups(duplicates: np.ndarray, *name_columns: np.ndarray) -> np.ndarray:
    """Return ``merge_groups`` as text, which is empty for a group in which no sample has a name."""
    groups = merge_groups(duplicates, *name_columns)
    is_named = np.bincount(groups, np.any([names != "" for names in name_columns], axis=0)) > 0
    return np.where(is_named[groups], groups.astype(str), "").astype(object)


def _link_to_first(groups: np.ndarray) -> np.ndarray:
    """Return ``(2, edges)`` row indices that connect each row to the first row of its group."""
    first_rows = np.unique(groups, return_index=True)[1][groups]
    rows = np.flatnonzero(first_rows != np.arange(len(groups)))
    return np.stack([rows, first_rows[rows]])


def _label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(node_count,) * 2)
    return connected_components(graph, directed=False)[1]
