"""Score files: bob.pad's CSV, which mmsafas writes, and the two-column lists of other tools."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats import csv_files, labels
from mmsafas.formats.csv_files import Table, normalize_name
from mmsafas.formats.labels import LABEL_COLUMN_NAMES, ONE_IS_LIVE, parse_label, parse_label_word
from mmsafas.formats.scores import UNTYPED_ATTACK, Scores, average_by_video, factorize_strings
from mmsafas.utils import atomic

BOB_COLUMNS = ("claimed_id", "test_label", "is_bonafide", "attack_type", "score")
#: Written files have ``live`` in this column. bob.pad's tools read columns by name, and ignore it.
POLARITY_COLUMN = "higher_score_means"
LAYOUTS = ("label-score", "score-label")

_COLUMN_NAMES = {
    "score": ["score", "livescore", "scores"],
    "label": LABEL_COLUMN_NAMES,
    "attack_type": ["attacktype"],
    "subject": ["claimedid", "subject"],
    "key": ["testlabel"],
    "video": ["videokey"],
    "polarity": [normalize_name(POLARITY_COLUMN)],
}
_NO_SCORE = {"", "na", "n/a", "#n/a", "none", "null"}
# Titles may precede the data. A line with a decimal number is never a title.
_DATA_LINE = re.compile(r'"?[-+]?(\.?\d|nan\b|inf\b)|[^#\s]\S*\s+-?\d+\.\d+\s*$', re.IGNORECASE)
_SPOOF_SCORE = re.compile(
    r"(spoof|fake|attack)(score|prob\w*)|(p|score|prob\w*)(spoof|fake|attack)"
)


def write_scores(
    path: Path, scores: Scores, extra_columns: Mapping[str, np.ndarray] | None = None
) -> None:
    """Write bob.pad's columns and the polarity, then ``extra_columns`` by name, atomically."""
    attack_types = np.where(scores.attack_type == "", UNTYPED_ATTACK, scores.attack_type)
    attack_types[scores.is_live] = ""
    bob_values = (scores.subject, scores.key, scores.is_live, attack_types, scores.score)
    columns = dict(zip(BOB_COLUMNS, bob_values, strict=True))
    columns[POLARITY_COLUMN] = np.full(len(scores), "live")
    # A user's column named `score` or `video_key` must not change how the file reads.
    reserved = {name for accepted in _COLUMN_NAMES.values() for name in accepted}
    for name, values in (extra_columns or {}).items():
        columns[f"list_{name}" if normalize_name(name) in reserved else name] = values
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    atomic.write_text(path, csv_files.format_csv(list(columns), rows))


def read_scores(path: Path, layout: str | None = None, with_identifiers: bool = True) -> Scores:
    """Read a score file. Rows with the same ``video_key`` are averaged.

    Args:
        path: A table with a label and a score column, or a two-column list.
        layout: The order of a two-column list, one of ``LAYOUTS``. By default it is inferred.
        with_identifiers: Also read subjects and keys, which is slow; no error rate needs them.

    Raises:
        UserError: The file has no scores, or a value is invalid or ambiguous.
    """
    import pyarrow as pa

    scores = _parse_scores(_read_table(path, layout), with_identifiers)
    pa.default_memory_pool().release_unused()  # NumPy cannot use the memory that Arrow retains
    return scores


def _parse_scores(table: Table, with_identifiers: bool) -> Scores:
    if not len(table):
        raise UserError(f"{table.path} has no scores")
    table.factorize_column("polarity", _check_polarity)
    one_is_live = ONE_IS_LIVE.get(table.column_names["label"])
    is_live, indices = table.factorize_column(
        "label", lambda value: parse_label(value, one_is_live)
    )
    text_columns = ("attack_type", "subject", "key") if with_identifiers else ("attack_type",)
    text = {
        name: _get_text_array(table, name) for name in text_columns if name in table.column_names
    }
    scores = Scores.from_columns(_parse_score_column(table), np.array(is_live)[indices], **text)
    return _average_videos(table, scores) if "video" in table.column_names else scores


def _read_table(path: Path, layout: str | None) -> Table:
    text = csv_files.read_text(path)
    table = csv_files.find_table(path, text, _COLUMN_NAMES, ("score", "label"))
    return _parse_two_columns(path, text, layout) if table is None else table


def _check_polarity(value: str) -> None:
    if value and not parse_label_word(value):
        raise ValueError(f"a higher score must mean live, not {value!r}; negate the scores")


def _get_text_array(table: Table, name: str) -> np.ndarray:
    values, indices = table.factorize_column(name)
    return np.array(values if name == "key" else csv_files.unify_spellings(values), object)[indices]


def _parse_score_column(table: Table) -> np.ndarray:
    try:
        values = np.from_dlpack(table.columns["score"].cast("float64").combine_chunks())
    except ValueError:  # decimal commas, blanks, or an invalid value, whose line the error needs
        values = np.array(table.parse_column("score", _parse_score))
    if np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        raise table.make_error(row, f"the score is infinite, got {values[row]}")
    return values.copy()  # Arrow's memory is read-only


def _parse_score(value: str) -> float:
    if value.casefold() in _NO_SCORE:
        return np.nan
    try:
        return float(csv_files.fold_text(value).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"the score {value!r} is not a number") from None


def _average_videos(table: Table, frames: Scores) -> Scores:
    names, video = factorize_strings(table.get_column("video"))
    if "" in names:
        raise table.make_error(int(np.argmax(video == names.index(""))), "the video_key is empty")
    # A video is described by its first row that names an attack type, or else by its first.
    typed_first = np.argsort(frames.attack_type == "", kind="stable")
    first = typed_first[np.unique(video[typed_first], return_index=True)[1]]
    is_typed_attack = ~frames.is_live & (frames.attack_type != "")
    conflicts = {
        "both live and attack rows": frames.is_live != frames.is_live[first][video],
        "two attack types": is_typed_attack
        & (frames.attack_type != frames.attack_type[first][video]),
    }
    for conflict, rows in conflicts.items():
        if rows.any():
            row = int(rows.argmax())
            raise table.make_error(row, f"video {names[video[row]]!r} has {conflict}")
    return Scores.from_columns(
        average_by_video(frames.score, video, len(names)),
        frames.is_live[first],
        attack_type=frames.attack_type[first],
        subject=frames.subject[first],
        key=names,
    )


def _parse_two_columns(path: Path, text: str, layout: str | None) -> Table:
    """Parse bob's ``label score`` (1 and -1) or the SA-FAS authors' ``score label`` (1 and 0)."""
    titles = []
    for line in islice(re.finditer(r".*\n?", text), 20 * csv_files.HEADER_SEARCH_LINES):
        if _DATA_LINE.match(line[0].lstrip()):
            break
        if line[0].strip():
            titles.append(line[0])
    else:
        raise UserError(
            f"{path} has no scores: expected the columns {','.join(BOB_COLUMNS)}, "
            "or lines of `label score` or `score label`"
        )
    # A comma separates the columns only where nothing else does; otherwise it is a decimal mark.
    decimal_comma = re.search(r"[^\s,][\s;|]+[^\s,]", line[0])
    body = _normalize_separators(text[line.start() :], ';|"\t\xa0' + ("" if decimal_comma else ","))
    table = csv_files.parse_rows(
        path,
        body.encode(),
        " ",
        ["left", "right"],
        {"left": 0, "right": 1},
        ("left", "right"),
        first_line=text.count("\n", 0, line.start()) + 1,
        width_message="expected a label and a score, got {count} values",
    )
    header = [
        normalize_name(word) for word in re.findall(r"[^\s,;|#]+", titles[-1] if titles else "")
    ]
    header = header if len(header) == 2 else []
    if any(map(_SPOOF_SCORE.fullmatch, header)):
        raise UserError(
            f"{path}: the header {header} names a spoof score, but higher must mean live"
        )
    layout = layout or _infer_layout_from_header(header) or _infer_layout_from_values(table)
    label, score = ("left", "right") if layout == "label-score" else ("right", "left")
    table.columns = {"label": table.columns[label], "score": table.columns[score]}
    table.column_names = {"label": next((word for word in header if word in ONE_IS_LIVE), "islive")}
    return table


def _normalize_separators(text: str, separators: str) -> str:
    """Remove comments, and leave one space between the values of each line."""
    text = re.sub(r"#(?!N/A).*", "", text)
    for separator in separators:
        text = text.replace(separator, " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _infer_layout_from_header(header: Sequence[str]) -> str | None:
    for position, name in enumerate(header):
        if name in _COLUMN_NAMES["score"] or name in LABEL_COLUMN_NAMES:
            return LAYOUTS[position if name in LABEL_COLUMN_NAMES else 1 - position]
    return None


def _infer_layout_from_values(table: Table) -> str:
    """Take the column with more valid labels, so that an invalid one is reported by its line."""
    for rows in (1000, len(table)):  # the first rows are nearly always sufficient
        left_count, right_count = (
            sum(
                labels.parse_flag(value) is not None or parse_label_word(value) is not None
                for value in table.columns[side][:rows].to_pylist()
            )
            for side in ("left", "right")
        )
        if left_count != right_count:
            return "label-score" if left_count > right_count else "score-label"
    raise UserError(f"{table.path}: either column could be the label; pass --layout")
