import pytest

from mmsafas.models import Branches


@pytest.fixture
def encoded_rows(monkeypatch):
    """Record the row count of each call of the encoders."""
    counts, encode = [], Branches.encode

    def count_and_encode(self, images):
        counts.append(len(images[0]))
        return encode(self, images)

    monkeypatch.setattr(Branches, "encode", count_and_encode)
    return counts
