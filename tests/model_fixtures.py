import shutil
from copy import replace

import pytest

from mmsafas.deploy import FASInferencer
from mmsafas.deploy.export.exporter import export
from mmsafas.formats.metadata import FaceView
from mmsafas.inference.backends.bundle import Bundle, write_bundle_metadata
from tests.inference.mock_faces import create_mock_inferencer


@pytest.fixture(scope="session")
def bundle(finished, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    export(finished / "final.pth", directory)
    return directory


@pytest.fixture(scope="session")
def inferencer(finished):
    return FASInferencer(finished / "final.pth")


@pytest.fixture
def checkpoint(finished, tmp_path):
    """A copy that a test may change."""
    return shutil.copy(finished / "final.pth", tmp_path / "model.pth")


@pytest.fixture
def mock_inferencer(bundle, monkeypatch):
    """An inferencer that scores `mock_faces.draw_frame` frames at a threshold of 0.5."""
    return create_mock_inferencer(bundle, monkeypatch)


@pytest.fixture
def wide_bundle(bundle, tmp_path):
    """A copy of ``bundle`` whose one view is a context crop."""
    metadata = Bundle(directory := shutil.copytree(bundle, tmp_path / "wide")).metadata
    write_bundle_metadata(
        directory, replace(metadata, views=(FaceView(metadata.views[0].size, context=2.0),))
    )
    return directory
