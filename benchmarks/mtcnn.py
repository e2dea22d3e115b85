"""The baselines' detector: facenet-pytorch's own class, with its default settings."""

from pathlib import Path
from unittest import mock

import torch
from facenet_pytorch import MTCNN

from mmsafas.formats.torch_files import read_tensors


def load_default_mtcnn():
    """Load MTCNN with a safe reader; torch no longer loads its weights' format by default."""
    safe_torch = mock.Mock(wraps=torch, load=lambda path: read_tensors(Path(path)))
    with mock.patch("facenet_pytorch.models.mtcnn.torch", safe_torch):
        return MTCNN()
