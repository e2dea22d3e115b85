"""Text files in the encodings that editors and spreadsheets save."""

import pytest

from mmsafas.errors import UserError
from mmsafas.formats.csv_files import read_text
from mmsafas.formats.manifest import Clip, read_manifest, write_manifest


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_text_documented_encoding_gives_same_text(tmp_path, encoding):
    (path := tmp_path / "list.csv").write_text("Zoë,5 €\nÉcran\n", encoding, newline="\r\n")
    assert read_text(path) == "Zoë,5 €\nÉcran\n"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_read_manifest_other_encoding_names_cause(tmp_path, encoding):
    write_manifest(tmp_path, [Clip("Zoë", True)])
    path = tmp_path / "manifest.csv"
    text = path.read_text("utf-8")
    for newline in ("\r\n", "\r"):
        path.write_text(text, "utf-8-sig", newline=newline)
        assert read_manifest(tmp_path).key.tolist() == ["Zoë"]
    path.write_text(text, encoding)
    with pytest.raises(UserError, match=r"not UTF-8 at byte \d+; save it as UTF-8"):
        read_manifest(tmp_path)
