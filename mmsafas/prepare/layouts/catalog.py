"""The registry of layouts, and the indexing of a data set with one of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from mmsafas.errors import UserError
from mmsafas.prepare.tree import Sample, Tree, format_names
from mmsafas.protocols.subjects import PREPROCESSED_LAYOUTS, PUBLIC_LAYOUTS

type Reader = Callable[[Tree], Iterable[Sample]]
type SplitCounts = Mapping[str, tuple[int, int]]

_SUBFOLDER_CHOICES = ("recordings", "people", "attack-types")
#: Public data sets have such a file beside each of up to 600,000 images.
_SIDECAR_SUFFIXES = (".txt", ".json", ".npy", ".face")
_SKIP_REASONS = {"folder": "in no folder named live or spoof", "csv": "not in the list"}


class Layout(NamedTuple):
    """A registered reader, with the arguments of ``layout``."""

    read_samples: Reader
    expects: str
    counts: SplitCounts
    cropped: bool


LAYOUTS: dict[str, Layout] = {}


def layout(
    expects: str, counts: SplitCounts | None = None, cropped: bool = False, name: str = ""
) -> Callable[[Reader], Reader]:
    """Register a function from a ``Tree`` to an iterable of ``Sample`` as a layout.

    Args:
        expects: An example path, which is shown if no file in the source matches the layout.
        counts: The published (live, spoof) sample counts of each split, or of ``all``. The audit
            reports any difference.
        cropped: Whether the files are face crops already.
        name: The layout's name on the command line and in ``domain.json``. The default is the
            function's name.

    Returns:
        A decorator that returns the function unchanged.
    """

    def register_reader(reader: Reader) -> Reader:
        LAYOUTS[name or reader.__name__] = Layout(reader, expects, counts or {}, cropped)
        return reader

    return register_reader


def index_samples(
    name: str,
    source: str | Path,
    live_label: int | None = None,
    subfolders: str | None = None,
    only: str | None = None,
    prepared_paths: Sequence[str] = (),
) -> tuple[Tree, list[Sample]]:
    """List the samples of a data set.

    Args:
        name: The name of a registered layout.
        source: The data set's directory, or a CSV file for the layout ``csv``.
        live_label: Which of the labels 0 and 1 means live, for the layout ``csv``.
        subfolders: What ambiguous subdirectories represent, for the layout ``folder``.
        only: The name of the only entry of ``source`` to read, or None for all.
        prepared_paths: Paths that a list may name although their files are missing.

    Returns:
        The tree, with its warnings and skipped files, and the samples in the order of their paths.

    Raises:
        UserError: If an argument does not suit the layout, or ``source`` has no sample.
    """
    if name not in LAYOUTS:
        raise UserError(f"unknown layout {name!r}; choose one of {', '.join(sorted(LAYOUTS))}")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{source} does not exist")
    if name != "csv" and (path.is_file() or live_label is not None):
        raise UserError(f"a file as the source and --live-label require the layout csv, got {name}")
    if subfolders is not None and (name != "folder" or subfolders not in _SUBFOLDER_CHOICES):
        raise UserError(
            f"--subfolders must be one of {', '.join(_SUBFOLDER_CHOICES)} and is for the layout "
            f"folder, got {subfolders!r} with the layout {name}"
        )
    root, list_file = (path.parent, path) if path.is_file() else (path, None)
    sidecars = _SIDECAR_SUFFIXES if name in PUBLIC_LAYOUTS else ()
    tree = Tree(root.resolve(), list_file, live_label, subfolders, sidecars, only, prepared_paths)
    samples = sorted(LAYOUTS[name].read_samples(tree), key=attrgetter("path"))
    if tree.directory_aliases:
        samples = _deduplicate_samples(tree, samples)
    if not samples:
        raise UserError(
            f"{source} does not match the layout {name}: expected {LAYOUTS[name].expects}, "
            f"found {next(iter(tree.media), 'no video or image')}"
        )
    if not list_file:  # the other files beside a list are not part of its data set
        _record_unused_media(name, tree, {path for sample in samples for path in sample.files})
    if skips := [path for path in tree.skipped_files if path not in tree.expected_skips]:
        reason = tree.skipped_files[skips[0]]
        tree.warnings.append(f"passed over {format_names(skips, 1)} ({reason})")
    return tree, samples


def _deduplicate_samples(tree: Tree, samples: list[Sample]) -> list[Sample]:
    """Keep one sample of a file with several linked paths, unless they label it differently."""
    unique: dict[object, Sample] = {}
    for sample in samples:
        directory, _, name = sample.files[0].rpartition("/")
        labels = (sample.is_live, sample.split, sample.subject, sample.attack_type)
        key = (tree.directory_aliases.get(directory, directory), name, labels)
        if (first := unique.setdefault(key, sample)) is not sample:
            reason = f"the same as {first.path}, by a link"
            tree.skipped_files |= dict.fromkeys(sample.files, reason)
    return list(unique.values())


def _record_unused_media(name: str, tree: Tree, used_paths: set[str]) -> None:
    """Mark the media outside ``used_paths`` as skipped, and warn of directories read twice."""
    unused = [p for p in tree.media if p not in used_paths and p not in tree.skipped_files]
    reason = _SKIP_REASONS.get(name, f"does not fit the layout {name}")
    tree.skipped_files |= dict.fromkeys(unused, reason)
    if name in PREPROCESSED_LAYOUTS:  # other projects store full frames beside their crops
        tree.expected_skips.update(unused)
    if not tree.directory_aliases:
        return
    aliases = defaultdict(list)
    for directory in sorted({path.rpartition("/")[0] for path in used_paths}):
        aliases[tree.directory_aliases.get(directory, directory)].append(directory)
    if repeated := [" and ".join(paths) for paths in aliases.values() if len(paths) > 1]:
        warning = f"{repeated[0]} are one folder, whose files count once for each path"
        remainder = f", as do those of {len(repeated) - 1} more" if len(repeated) > 1 else ""
        tree.warnings.append(warning + remainder)
