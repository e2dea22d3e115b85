"""The layout ``csv``: a user's list of videos, images and directories."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from posixpath import basename

from mmsafas.errors import UserError
from mmsafas.formats import labels
from mmsafas.formats.csv_files import Table, find_table, fold_text, read_text
from mmsafas.formats.splits import normalize_split_name
from mmsafas.media.images import is_hidden, sort_naturally
from mmsafas.prepare.layouts.catalog import layout
from mmsafas.prepare.layouts.names import is_collection_name
from mmsafas.prepare.tree import Sample, Tree

_COLUMN_NAMES = {
    "path": ["path", "filepath", "videopath", "imagepath", "file", "filename", "video", "image"],
    "label": labels.LABEL_COLUMN_NAMES,
    "split": ["split", "set", "subset", "partition"],
    "subject": [
        noun + suffix
        for noun in ("subject", "person", "client", "user", "participant", "identity")
        for suffix in ("", "id", "name")
    ],
    "attack_type": ["attacktype", "spooftype", "pai", "paispecies", "attackname", "attack"],
}
_UNKNOWN_VALUES = {"", "-", "n/a", "#n/a", "unknown"}
#: These are names, although R, pandas and SQL also write them for a missing value.
_AMBIGUOUS_SUBJECTS = {"na", "none", "null", "nan"}


@layout("a CSV file with the columns path and label", name="csv")
def _read_csv(tree: Tree) -> Iterable[Sample]:
    """Return a sample for each row, or for each file of a collection such as ``spoof/print``."""
    table, resolver = _read_table(tree), _PathResolver(tree)
    rows: dict[str, tuple[int, Sample]] = {}
    for index, row in enumerate(_parse_rows(tree, table)):
        if not row.path:
            raise table.make_error(index, "the path is empty")
        path = resolver.resolve_path(row.path)
        files = _list_media(tree, path) if os.path.isdir(f"{tree.root}/{path}") else ()  # noqa: PTH112
        if tree.prepared_paths and is_collection_name(basename(path)):
            files += resolver.list_missing_files(path)
        sample = row._replace(path=path, frames=files)
        first_index, first = rows.setdefault(path, (index, sample))
        if first._replace(columns=row.columns) != sample:  # a column such as an ID may differ
            raise table.make_error(
                index, f"{row.path} conflicts with line {table.lines[first_index]}"
            )
    if not rows:
        raise UserError(f"{table.path} has no rows")
    samples: dict[str, Sample] = {}
    for path, (_, row) in rows.items():
        if row.frames and is_collection_name(basename(path)):
            samples |= {file: row._replace(path=file, frames=()) for file in row.frames}
        else:
            samples[path] = row
    # The row of a file overrides the row of its directory.
    samples |= {path: row for path, (_, row) in rows.items() if path in samples}
    for path in samples:
        tree.skipped_files.pop(path, None)
    return samples.values()


def _read_table(tree: Tree) -> Table:
    paths = [tree.list_file] if tree.list_file else sorted(tree.root.glob("[!.]*.[cC][sS][vV]"))
    if len(paths) != 1:
        raise UserError(f"{tree.root} has {len(paths)} CSV files; pass one as the source")
    table = find_table(paths[0], read_text(paths[0]), _COLUMN_NAMES, ("path", "label"))
    if table is None:
        raise UserError(f"{paths[0]} needs a header with the columns path and label (or is_live)")
    return table


def _parse_rows(tree: Tree, table: Table) -> Iterable[Sample]:
    """Yield each row of ``table`` as a sample whose path is not yet resolved."""
    implied = labels.ONE_IS_LIVE.get(label_column := table.column_names["label"])
    one_is_live = implied if tree.live_label is None else tree.live_label == 1
    if implied not in (None, one_is_live):
        raise UserError(f"--live-label {tree.live_label} contradicts the column {label_column!r}")
    remedy = ", or pass --live-label"
    is_live = table.parse_column(
        "label", lambda value: labels.parse_label(value, one_is_live, remedy)
    )
    splits, subjects, attacks = (
        [
            "" if value.casefold() in _UNKNOWN_VALUES else value
            for value in table.get_unified_column(column)
        ]
        for column in ("split", "subject", "attack_type")
    )
    # pandas writes an integer column with missing values as 12.0, where other lists have 12.
    subjects = [re.sub(r"^(\d+)\.0$", r"\1", subject) for subject in subjects]
    tree.warnings += [
        f"the subject {subject!r} was read as a name; leave the cell empty if it is unknown"
        for subject in dict.fromkeys(subjects)
        if subject.casefold() in _AMBIGUOUS_SUBJECTS
    ]
    attacks = ["" if live else name.casefold() for name, live in zip(attacks, is_live, strict=True)]
    if table.column_names.get("attack_type") == "attack" and all(map(_is_label, set(attacks))):
        attacks = [""] * len(table)
    extra_values = {name: table.get_unified_column(name) for name in table.extra_columns}
    for row, path in enumerate(table.get_column("path")):
        columns = {name: values[row] for name, values in extra_values.items()}
        split = normalize_split_name(splits[row])
        yield Sample(path, is_live[row], split, subjects[row], attacks[row], columns=columns)


def _is_label(value: str) -> bool:
    """Return whether ``value`` is empty or a label, rather than an attack type."""
    return not value or (labels.parse_flag(value), labels.parse_label_word(value)) != (None, None)


def _list_media(tree: Tree, directory: str) -> tuple[str, ...]:
    """Return the files of a listed ``directory``. Videos count only if it is a collection."""
    names = (path.name for path in (tree.root / directory).iterdir() if not is_hidden(path.name))
    files, is_collection = [], is_collection_name(basename(directory))
    for path in (f"{directory}/{name}" for name in sort_naturally(names)):
        media_type = tree.get_media_type(path)
        if media_type == "video" or (tree.root / path).is_dir():
            tree.skipped_files[path] = "in a listed folder, but it needs a row of its own"
        if media_type and (is_collection or media_type != "video"):
            files.append(path)
    return tuple(files)


class _PathResolver:
    """Resolves listed paths in any letter case and Unicode form, including Windows paths.

    A file that is not on disk is looked up in ``tree.prepared_paths``, so it keeps its key.
    """

    def __init__(self, tree: Tree) -> None:
        self._root, self._prepared_paths = tree.root, tree.prepared_paths
        self._get_name_index = cache(self._index_directory)

    def resolve_path(self, listed_path: str) -> str:
        """Return the actual path of ``listed_path``, relative to the root if it is inside."""
        if os.path.exists(os.path.join(self._root, listed_path)):  # noqa: PTH110, PTH118
            return self._make_relative(listed_path)
        path = listed_path.replace("\\", "/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        candidates = [("/", parts)] if path.startswith("/") else []
        # A suffix of another machine's absolute path may exist beside the list. It includes the
        # file's directory, unless that is the list's, since live/1.mp4 and spoof/1.mp4 both match.
        starts = range(1)
        if re.match(r"[A-Za-z]:/|/", path) and len(parts) > 1:
            starts = range(len(parts) - (fold_text(parts[-2]) != fold_text(self._root.name)))
        candidates += [("./", parts[start:]) for start in starts]
        matches = (self._match_path(*c, on_disk) for on_disk in (True, False) for c in candidates)
        return self._make_relative(next(filter(None, matches), path))

    def list_missing_files(self, directory: str) -> tuple[str, ...]:
        """Return the prepared samples directly in ``directory`` that are no longer on disk."""
        names = self._prepared_names.get(self._root / directory, {})
        paths = (f"{directory}/{name}" for name, is_sample in names.items() if is_sample)
        return tuple(path for path in paths if not os.path.lexists(f"{self._root}/{path}"))

    @cached_property
    def _prepared_names(self) -> dict[Path, dict[str, bool]]:
        """By directory, the names that lead to prepared samples, and whether each is a sample."""
        names: dict[Path, dict[str, bool]] = defaultdict(dict)
        for path in map(self._root.joinpath, self._prepared_paths):
            names[path.parent][path.name] = True
        for directory in list(names):
            for path in (directory, *directory.parents):
                names[path.parent].setdefault(path.name, False)
        return names

    def _make_relative(self, path: str) -> str:
        return os.path.normpath(path).removeprefix(f"{self._root}{os.sep}").replace(os.sep, "/")

    def _match_path(self, path: str, parts: list[str], on_disk: bool) -> str | None:
        """Append ``parts`` to ``path`` as they are spelled, or return None if not unique."""
        for part in parts:
            index = self._get_name_index(path, on_disk)
            names = [part] if part == ".." else index.get(fold_text(part), [])
            if part not in names and len(names) != 1:
                return None
            path += f"{part if part in names else names[0]}/"
        return path

    def _index_directory(self, relative: str, on_disk: bool) -> dict[str, list[str]]:
        directory, index = self._root / relative, defaultdict(list)
        on_disk_names = (path.name for path in directory.glob("*"))
        for name in on_disk_names if on_disk else self._prepared_names.get(directory, {}):
            index[fold_text(name)].append(name)
        return index
