"""The journal is a stored format: domains that released versions prepared stay up to date."""

import json
import os

import pytest

from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.extraction import Extractor
from mmsafas.prepare.journal import JournalEntry, compute_source_fingerprint, read_journal
from mmsafas.prepare.tree import Sample
from tests.support import draw_portrait, write_image


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (Sample("a.png", True), "139081baafdf9d39"),
        (Sample("a.png", True, box_file="a_BB.txt"), "62cc464b46ec3703"),
        (Sample("clip", True, frames=("it's.png", "é\u200b.png")), "43cf6ba54421eeda"),
    ],
)
def test_compute_source_fingerprint_known_files_matches_released_digest(tmp_path, sample, expected):
    for name in filter(None, (*sample.files, sample.box_file)):
        (tmp_path / name).write_bytes(b"abc")
        os.utime(tmp_path / name, ns=(0, 1_700_000_000 * 10**9))
    assert compute_source_fingerprint(tmp_path, sample) == expected


def test_journal_entry_line_has_stored_order():
    entry = JournalEntry(
        path="a", fingerprint="b", frames="c", failure="d", remark="e", context_boxes="f"
    )
    assert entry.format_line() == '["a", "b", "c", "d", "e", "f", false]\n'


@pytest.mark.parametrize("value_count", [5, 6, 7], ids=["format1", "format2", "current"])
def test_prepare_with_journal_of_any_format_extracts_nothing(tmp_path, monkeypatch, value_count):
    write_image(tmp_path / "source/live/a.png", draw_portrait(side=16))
    directory = prepare_domain(
        "folder", tmp_path / "source", tmp_path / "a", cropped=True
    ).directory
    expected, journal = read_journal(directory), directory / "journal.jsonl"
    journal.write_text(json.dumps(json.loads(journal.read_text())[:value_count]) + "\n")
    assert read_journal(directory)[0].is_sanitized == (value_count == 7)
    monkeypatch.setattr(Extractor, "__call__", lambda *_: pytest.fail("extracted again"))
    prepare_domain("folder", tmp_path / "source", directory, cropped=True)
    assert read_journal(directory) == expected
