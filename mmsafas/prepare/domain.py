"""Parallel preparation of a domain, which can be killed and resumed at any time.

A clip is complete once its journal line is written, which happens after its crops. The previous
manifest and every file that it references stay intact until the new manifest replaces it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from mmsafas.errors import UserError
from mmsafas.faces.detection import load_detector, require_yunet_weights
from mmsafas.formats import manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.prepare import journal
from mmsafas.prepare.audit import Audit, list_warnings
from mmsafas.prepare.extraction import Extractor
from mmsafas.prepare.image_files import delete_unreferenced_images
from mmsafas.prepare.journal import JournalEntry
from mmsafas.prepare.layouts import LAYOUTS, index_samples
from mmsafas.prepare.state import DomainState
from mmsafas.prepare.tree import ENROLLMENT_SPLIT, Sample
from mmsafas.utils.processes import count_usable_cores, map_in_parallel

_MISSING_SOURCE = "the source is missing"


def prepare_domain(
    layout: str,
    source: str | Path,
    output_directory: str | Path,
    rule: CropRule | None = None,
    *,
    cropped: bool = False,
    surroundings: bool = True,
    live_label: int | None = None,
    subfolders: str | None = None,
    yunet: str | Path | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    prune: bool = False,
) -> Audit:
    """Store the face crops of a data set as a domain, reusing the results of previous runs.

    Args:
        layout: The name of a registered layout.
        source: The data set's directory, or a CSV file for the layout ``csv``.
        output_directory: The domain's directory in a data root.
        rule: How frames become crops. The default is ``CropRule()``.
        cropped: Whether the inputs are face crops already.
        surroundings: Whether to store context images too.
        live_label: Which of the labels 0 and 1 means live, for the layout ``csv``.
        subfolders: What ambiguous subdirectories represent, for the layout ``folder``.
        yunet: The YuNet weights file, which is downloaded by default.
        workers: The process count. The default depends on the cores and the number of files.
        overwrite: Whether to delete the previous preparation first, which allows other settings.
        prune: Whether to delete the crops of clips whose source is missing.

    Returns:
        The audit, which is also written to ``audit.txt``.

    Raises:
        UserError: If the source does not match ``layout``, no sample gives a crop, or
            ``output_directory`` is locked, has other files, or was prepared with other settings.
    """
    directory, rule = Path(output_directory).expanduser().resolve(), rule or CropRule()
    is_list = layout == "csv"
    prepared_paths = list(DomainState(directory).entries) if is_list and not prune else []
    tree, samples = index_samples(layout, source, live_label, subfolders, None, prepared_paths)
    if tree.root.is_relative_to(directory):
        raise UserError(f"--out {directory} contains the source; choose a separate directory")
    excluded = _find_excluded_samples(directory.name, samples)
    samples = [sample for sample in samples if sample.path not in excluded]
    cropped, weights = cropped or LAYOUTS[layout].cropped, None
    if rule.detector == "yunet" and not cropped:
        weights = require_yunet_weights(yunet)
        load_detector("yunet", weights)  # fail before anything is written
    elif yunet and rule.detector != "yunet":
        raise UserError(f"--yunet {yunet} requires --detector yunet, got {rule.detector}")
    extractor = Extractor(tree.root, directory, rule, cropped, weights, surroundings)
    metadata = DomainMetadata(
        layout=layout, crop_rule=rule, cropped=cropped, simulated=False, source=str(tree.root)
    )
    fingerprints = {s.path: journal.compute_source_fingerprint(tree.root, s) for s in samples}

    with _lock_domain(directory):
        previous = DomainState(directory)
        missing = previous.find_missing_sources(tree.root, fingerprints, is_list)
        previous.check_compatibility(metadata, fingerprints, set() if prune else missing, overwrite)
        entries = _start_run(previous, metadata, overwrite)
        removal_reasons = dict.fromkeys(missing, _MISSING_SOURCE)
        missing = set() if prune or overwrite else missing
        entries = {p: entry for p, entry in entries.items() if p in missing or fingerprints.get(p)}

        entries = _update_images(extractor, samples, fingerprints, entries, workers)
        for path, new_path in previous.find_moved_sources(missing, entries).items():
            removal_reasons[path] = f"the source moved to {new_path}"
            del entries[path]
        clips = _build_clips(samples, entries, previous)
        if all(clip.failure for clip in clips):
            raise UserError(
                f"none of the {len(clips)} samples gave a crop; {clips[0].key}: {clips[0].failure}"
            )
        kept = {
            path: entry.failure or _MISSING_SOURCE
            for path, entry in sorted(entries.items())
            if entry.frames and (entry.failure or path in missing)
        }
        unlabeled = (missing & entries.keys()) - {clip.key for clip in clips}
        kept |= dict.fromkeys(unlabeled, f"{_MISSING_SOURCE}, and the manifest has no row for it")
        removed = previous.find_removed_clips(entries, removal_reasons)
        remarks = {path: entry.remark for path, entry in sorted(entries.items()) if entry.remark}
        published_counts = LAYOUTS.get(samples[0].origin, LAYOUTS[layout]).counts
        warnings = tree.warnings + list_warnings(clips, published_counts, kept)
        skipped = tree.skipped_files | excluded
        audit = Audit(directory, clips, warnings, tree.summary, removed, kept, skipped, remarks)
        # In this order, a kill leaves no removal unreported and no row without its files.
        audit.write_files()
        manifest.write_manifest(directory, clips)
        successful = (entry._replace(failure="") for entry in entries.values() if entry.frames)
        journal.write_journal(directory, successful)
        delete_unreferenced_images(directory, journal.list_entry_images(entries.values()))
        return audit


def _find_excluded_samples(domain: str, samples: list[Sample]) -> dict[str, str]:
    """Return the paths of enrollment videos and of other data sets' samples, with the reason.

    A preprocessed tree may contain several data sets. The name ``domain`` then selects one.
    """
    origins = sorted({sample.origin for sample in samples if sample.split != ENROLLMENT_SPLIT})
    if not origins:
        raise UserError(f"the source contains only enrollment videos, such as {samples[0].path}")
    if len(origins) > 1 and domain not in origins:
        raise UserError(
            f"the source contains several data sets, {', '.join(origins)}; "
            "name one of them as in --out ROOT/NAME, or pass its directory as the source"
        )
    return {
        s.path: "an enrolment video" if is_enrollment else f"of the data set {s.origin}"
        for s in samples
        if (is_enrollment := s.split == ENROLLMENT_SPLIT) or (origins[1:] and s.origin != domain)
    }


@contextmanager
def _lock_domain(directory: Path) -> Iterator[None]:
    if not (directory / manifest.DOMAIN_METADATA_FILE).exists() and any(directory.glob("[!.]*")):
        raise UserError(f"--out {directory} contains other files; pass ROOT/DOMAIN for one domain")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(directory / ".lock", timeout=0):
            yield
    except filelock.Timeout:
        raise UserError(f"another process is preparing {directory}") from None


def _start_run(
    previous: DomainState, metadata: DomainMetadata, overwrite: bool
) -> dict[str, JournalEntry]:
    """Delete the partial output of a killed run, and return the reusable entries."""
    if overwrite:
        previous.delete_files()
    entries = {} if overwrite else previous.entries
    manifest.write_domain_metadata(previous.directory, metadata)
    journal.write_journal(previous.directory, entries.values())
    images = (*manifest.list_images(previous.clips), *journal.list_entry_images(entries.values()))
    delete_unreferenced_images(previous.directory, images)
    return entries


def _update_images(
    extractor: Extractor,
    samples: list[Sample],
    fingerprints: dict[str, str],
    entries: dict[str, JournalEntry],
    workers: int | None,
) -> dict[str, JournalEntry]:
    """Sanitize old images, extract the outdated samples, and return the updated ``entries``."""
    from rich import console, progress

    def run_tasks[T](
        function: Callable[[T], JournalEntry], tasks: Sequence[T], extra_workers: int, title: str
    ) -> dict[str, JournalEntry]:
        # A worker takes 1 to 2 seconds to start, which a small job does not amortize.
        worker_count = workers or min(count_usable_cores(), 1 + extra_workers)
        results = map_in_parallel(function, tasks, worker_count)
        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        stderr = console.Console(file=sys.stderr)
        with progress.Progress(*columns, console=stderr, disable=not tasks) as bar:
            tracked = bar.track(results, len(tasks), description=title)
            return journal.record_entries(extractor.output_directory, tracked)

    if old := [entry for entry in entries.values() if not entry.is_sanitized]:
        sanitized = run_tasks(extractor.sanitize_images, old, len(old) // 500, "Removing metadata")
        entries = entries | sanitized
    tasks = [
        (sample, fingerprints[sample.path], entries.get(sample.path))
        for sample in samples
        if extractor.is_outdated(entries.get(sample.path), fingerprints[sample.path])
    ]
    file_count = sum(len(sample.files) for sample, _, _ in tasks)
    extra_workers = file_count // (500 if extractor.cropped else 8)
    return entries | run_tasks(extractor, tasks, extra_workers, "Cropping")


def _build_clips(
    samples: list[Sample], entries: dict[str, JournalEntry], previous: DomainState
) -> list[manifest.Clip]:
    """Build the manifest rows. An entry without a sample keeps its previous row's labels."""
    samples_by_path, clips = {sample.path: sample for sample in samples}, []
    for path, entry in sorted(entries.items()):
        if sample := samples_by_path.get(path):
            clip = sample.to_clip(entry.crop_prefix, "" if entry.frames else entry.failure)
        elif (row := previous.row_indices.get(entry.crop_prefix)) is not None:
            clip = previous.clips.get_clip(row)
        else:
            continue
        clips.append(clip._replace(key=path, frames=entry.frames, surroundings=entry.context_boxes))
    return clips
