"""The threshold's provenance in model metadata of formats 1 and 2."""

import json
from pathlib import Path

import pytest

from mmsafas.errors import UserError
from mmsafas.formats.metadata import ModelMetadata

STORED_METADATA = {
    version: json.loads((Path(__file__).parent / f"format{version}/bundle/card.json").read_text())
    for version in (1, 2)
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("description", "origin", "data"),
    [
        ("MiniFASNet's default, not calibrated", "default", ()),
        ("equal error on subjects held out of the sources", "validation", ("office",)),
        ("calibrated on door for an APCER of 0.01, from too few attacks", "calibration", ("door",)),
        (
            "calibrated on a, b (dev) for an observed BPCER of 0.1: at most 9% with 95% confidence",
            "calibration",
            ("a", "b"),
        ),
        ("adapted to a from live samples alone, so the APCER is unknown", "adaptation", ("a",)),
    ],
)
def test_migration_old_description_gives_typed_provenance(version, description, origin, data):
    metadata = ModelMetadata.from_stored(
        STORED_METADATA[version] | {"threshold_source": description}, "card"
    )
    assert "confidence" not in metadata.threshold_source
    assert (metadata.threshold_origin, metadata.threshold_data) == (origin, data)
    recorded = tuple(entry.name for entry in metadata.lineage if entry.stage == origin)
    assert recorded == (data if metadata.has_camera_threshold else ())
    assert metadata.to_stored()["format"] == 3
    assert ModelMetadata.from_stored(metadata.to_stored(), "card") == metadata


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("key", ["sources", "threshold_source"])
def test_migration_invalid_value_raises_user_error(version, key):
    with pytest.raises(UserError, match=r"corrupt metadata: invalid \w+=.*7.*got `int`"):
        ModelMetadata.from_stored(STORED_METADATA[version] | {key: 7}, "card")
