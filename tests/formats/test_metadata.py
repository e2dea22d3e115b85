"""The stored keys of metadata, and the validation of its values."""

import json
from copy import replace
from pathlib import Path

import numpy as np
import pytest
from msgspec import field

from mmsafas.errors import UserError
from mmsafas.formats.manifest import read_domain_metadata, write_domain_metadata
from mmsafas.formats.metadata import CropRule, FaceView, ModelMetadata
from mmsafas.utils.records import Record

FORMAT2 = Path(__file__).with_name("format2")
STORED = json.loads((FORMAT2 / "bundle/card.json").read_text())


def test_record_renamed_attribute_keeps_stored_key():
    class View(Record, frozen=True):
        side: int = field(name="size")

    assert View.from_dict({"size": 3, "side": 4}).to_dict() == {"size": 3}
    with pytest.raises(UserError, match="the key 'size' is missing"):
        View.from_dict({"side": 4})


def test_domain_metadata_round_trip_keeps_file(tmp_path):
    write_domain_metadata(tmp_path, read_domain_metadata(FORMAT2 / "data/door"))
    assert (tmp_path / "domain.json").read_text() == (FORMAT2 / "data/door/domain.json").read_text()


def test_model_metadata_numpy_values_are_stored_as_builtin_types():
    metadata = ModelMetadata.from_stored(STORED, "card")
    stored = replace(metadata, threshold=np.float64(0.5), target=np.str_("door")).to_stored()
    assert (type(stored["threshold"]), type(stored["target"])) == (float, str)


@pytest.mark.parametrize(
    ("record", "key", "value", "reason"),
    [
        (CropRule(), "margin", float("nan"), ">= 0"),
        (CropRule(), "every", True, "got `bool`"),
        (CropRule(), "detector", "haar", "mtcnn, yunet"),
        (FaceView(32), "size", 4096, "<= 2048"),
        (FaceView(32), "context", 0.5, ">= 1"),
    ],
)
def test_replace_invalid_value_names_key_and_value(record, key, value, reason):
    with pytest.raises(UserError, match=f"invalid {key}={value!r}: .*{reason}"):
        replace(record, **{key: value})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "has format 4, of a newer mmsafas"),
        ({"format": "2"}, "invalid format='2'"),
        ({"views": []}, r"invalid views=\[\]"),
        ({"views": [{"size": 0}]}, r">= 1 - at `\$\[0\].size`"),
    ],
)
def test_from_stored_invalid_metadata_names_cause(change, message):
    with pytest.raises(UserError, match=f"^card .*{message}"):
        ModelMetadata.from_stored(STORED | change, "card")
