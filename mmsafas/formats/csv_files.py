"""Reading of CSV as users and spreadsheets save it, and writing of CSV without formulas.

PyArrow parses every table. It is imported on first use, since the light runtime does not have it.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from mmsafas.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_TABLE_BYTES = 2**30
HEADER_SEARCH_LINES = 50
DELIMITERS = ",;\t|"

# A spreadsheet executes a value with this prefix as a formula, unless an apostrophe precedes it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def normalize_name(text: str) -> str:
    """Return ``attacktype`` for ``Attack Type``, ``attack-type`` and ``attackType``."""
    return re.sub(r"[\W_]+", "", fold_text(text))


def fold_text(text: str) -> str:
    """Return a key that ignores letter case and Unicode form, such as NFC against macOS's NFD."""
    return normalize("NFKC", text).casefold()


def unify_spellings(names: Iterable[str]) -> list[str]:
    """Replace each name by its first spelling, so that ``Print`` and ``print`` become equal."""
    first_spellings: dict[str, str] = {}
    return [first_spellings.setdefault(fold_text(name), name) for name in names]


@dataclass
class Table:
    """The columns of a file, without its title, blank and comment rows.

    Attributes:
        column_names: For each requested column, its normalized name in the file.
        lines: Each row's line number, as a spreadsheet counts them.
        extra_columns: The names of the other columns, which are also keys of ``columns``.
    """

    path: Path
    columns: dict[str, pa.ChunkedArray]
    column_names: dict[str, str]
    lines: np.ndarray
    extra_columns: list[str]

    def __len__(self) -> int:
        return len(self.lines)

    def make_error(self, row: int, reason: str) -> UserError:
        """Return an error that names the file and the line of the row index ``row``."""
        return UserError(f"{self.path}, line {self.lines[row]}: {reason}")

    def get_column(self, name: str) -> list[str]:
        """Return a column's values, trimmed."""
        return self.parse_column(name, str)

    def get_unified_column(self, name: str) -> list[str]:
        """Return a column's values after ``unify_spellings``."""
        values, indices = self.factorize_column(name)
        return list(map(unify_spellings(values).__getitem__, indices.tolist()))

    def parse_column[Value](self, name: str, convert: Callable[[str], Value]) -> list[Value]:
        """Return a column's converted values. A ``ValueError`` gets the line number."""
        values, indices = self.factorize_column(name, convert)
        return list(map(values.__getitem__, indices.tolist()))

    def factorize_column(
        self, name: str, convert: Callable[[str], Any] = str
    ) -> tuple[list[Any], np.ndarray]:
        """Return a column's distinct values, trimmed and converted, and each row's index in them.

        A column that the file does not have is all empty.
        """
        texts, indices, values = [""] * bool(len(self)), np.zeros(len(self), np.int32), []
        if name in self.columns and len(self):
            encoded = self.columns[name].dictionary_encode().combine_chunks()
            texts, indices = encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices)
        try:
            for text in texts:
                values.append(convert(_clean_value(text)))
        except ValueError as error:
            raise self.make_error(int(np.argmax(indices == len(values))), str(error)) from None
        return values, indices


def _clean_value(text: str) -> str:
    """Remove padding, quotes that follow a space, and the apostrophe before a formula."""
    if text.startswith(' "'):
        text = ",".join(_split_line(text, ","))
    text = text.strip()
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def read_text(path: Path) -> str:
    """Decode a user's file from UTF-8, UTF-16 with a BOM or Windows-1252, with LF line endings."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(read_bytes(path), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    """Read a file of at most ``MAX_TABLE_BYTES``, or raise ``UserError``."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB")
    return path.read_bytes()


def find_table(
    path: Path, text: str, names: Mapping[str, Sequence[str]], required: Sequence[str]
) -> Table | None:
    """Parse the table below the first header that has every required column.

    Args:
        path: The file, for error messages.
        text: The file's content.
        names: For each column, its accepted normalized names, the preferred one first.
        required: The keys of ``names`` that the header must have.

    Returns:
        The table, or None if there is no such header.
    """
    lines = enumerate(islice(re.finditer(r"[^\r\n]*\r?\n?", text), HEADER_SEARCH_LINES), 1)
    for (line_number, line), delimiter in product(lines, DELIMITERS):
        header = _split_line(line[0][:10_000], delimiter)
        keys = list(map(normalize_name, header))
        positions = {
            name: keys.index(matches[0])
            for name, accepted in names.items()
            if (matches := [key for key in accepted if key in keys])
        }
        if positions.keys() >= set(required):
            for position in positions.values():
                if keys.count(keys[position]) > 1:
                    raise UserError(f"{path} has two columns named {header[position].strip()!r}")
            body = text[line.end() :].encode()
            return parse_rows(path, body, delimiter, header, positions, required, line_number + 1)
    return None


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader(io.StringIO(line, None), delimiter=delimiter, skipinitialspace=True), [])


def parse_rows(
    path: Path,
    body: bytes,
    delimiter: str,
    header: list[str],
    positions: Mapping[str, int],
    required: Sequence[str],
    first_line: int,
    width_message: str = "expected {width} values, got {count}",
) -> Table:
    """Parse the UTF-8 rows below ``header``. A row may omit optional values at its end."""
    import pyarrow as pa

    width, last_required = len(header), max(positions[name] for name in required)
    try:
        table, ragged_rows = _parse_with_arrow(body or b"\n", delimiter, width)
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path} is not a valid table: {str(error)[:100]!r}") from None
    offsets = np.delete(np.arange(len(table) + len(ragged_rows)), list(ragged_rows))
    filler_rows = _find_filler_rows(table, header, last_required)
    ragged_rows = {n: row for n, row in ragged_rows.items() if not _is_filler(row, header)}
    for offset, row in ragged_rows.items():
        if any(map(str.strip, row[width:])) or len(row) <= last_required:
            reason = width_message.format(count=len(row), width=width)
            raise UserError(f"{path}, line {first_line + offset}: {reason}")
    if ragged_rows:
        text = io.StringIO()
        csv.writer(text).writerows((row + [""] * width)[:width] for row in ragged_rows.values())
        table = pa.concat_tables(
            [table, _parse_with_arrow(text.getvalue().encode(), ",", width)[0]]
        )
        offsets = np.r_[offsets, list(ragged_rows)]
    if ragged_rows or filler_rows:
        order = np.argsort(offsets)
        order = order[~np.isin(order, filler_rows)].astype(np.int64)
        # pyarrow.array() would import pandas, which takes longer than reading most files.
        indices = pa.Array.from_buffers(pa.int64(), len(order), [None, pa.py_buffer(order)])
        table, offsets = table.take(indices), offsets[order]

    columns = {name: table.column(position) for name, position in positions.items()}
    column_names = {name: normalize_name(header[position]) for name, position in positions.items()}
    reserved_names = {"", *map(normalize_name, positions), *column_names.values()}
    for position, name in enumerate(map(_clean_value, header)):
        if normalize_name(name) not in reserved_names:
            columns.setdefault(name, table.column(position))
    return Table(path, columns, column_names, first_line + offsets, list(columns)[len(positions) :])


def _parse_with_arrow(
    body: bytes, delimiter: str, width: int
) -> tuple[pa.Table, dict[int, list[str]]]:
    """Return a table of the rows with ``width`` values, and the other rows by row index."""
    import pyarrow as pa
    import pyarrow.csv

    names, ragged_rows = list(map(str, range(width))), dict[int, str]()

    def collect_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # threads lose row numbers
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in body,  # allowing them costs a second pass
            ignore_empty_lines=False,
            invalid_row_handler=collect_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, {index: _split_line(text, delimiter) for index, text in ragged_rows.items()}


def _is_filler(row: list[str], header: list[str]) -> bool:
    """Return whether ``row`` is blank, a comment, or the header of a concatenated file."""
    first, *others = values = [value.strip() for value in row or [""]]
    return values == list(map(str.strip, header)) or (first[:1] in ("", "#") and not any(others))


def _find_filler_rows(table: pa.Table, header: list[str], required_column: int) -> list[int]:
    import pyarrow.compute as pc

    # A row can be filler only if its required value is blank or the column's name.
    pattern = rf"^\s*(\Q{header[required_column].strip()}\E)?\s*$"
    is_candidate = pc.match_substring_regex(table.column(required_column), pattern)
    indices = pc.indices_nonzero(is_candidate.combine_chunks()).to_pylist()
    candidates = zip(indices, table.filter(is_candidate).to_pylist(), strict=True)
    return [index for index, row in candidates if _is_filler(list(row.values()), header)]


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text with an apostrophe before each formula. ``Table`` removes it."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [
            f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
            for value in row
        ]
        for row in chain([header], rows)
    )
    return text.getvalue()
