"""Selection of the subjects that are held out of training, for the epoch and the threshold."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmsafas.formats.manifest import Clips
from mmsafas.formats.scores import factorize_strings
from mmsafas.protocols.grouping import find_group_classes, get_group_names
from mmsafas.protocols.subjects import get_subject_ids


def get_holdout_group_names(root: Path, clips: Clips) -> np.ndarray:
    """Return each clip's subject, or else its recording, or else the clip itself."""
    names = get_group_names(clips, get_subject_ids(root, clips))
    return np.where(names == "", "file:" + clips.domain + "/" + clips.key, names)


def select_holdout_groups(domains: Sequence[tuple[Clips, np.ndarray, float]]) -> set[str]:
    """Return the names of the groups to hold out of every domain.

    A domain has three strata of groups: with both classes, only live samples, and only attacks.
    Each stratum contributes its fraction but never its last group, so training keeps both classes,
    and the holdout gets both where possible. The selection depends only on names, so every method
    and seed is measured on the same subjects.

    Args:
        domains: Each domain's clips, their group names, and the fraction to hold out.
    """
    if not any(fraction for *_, fraction in domains):
        return set()
    strata = [stratum for domain in domains for stratum in _stratify_groups(*domain)]
    group_strata: dict[str, list[int]] = {}
    for index, (groups, _) in enumerate(strata):
        for group in groups:
            group_strata.setdefault(group, []).append(index)
    selected, counts = set[str](), Counter[int]()
    for index, (groups, quota) in enumerate(strata):
        for group in groups:
            if counts[index] >= quota:
                break
            is_available = all(counts[i] < len(strata[i][0]) - 1 for i in group_strata[group])
            if is_available and group not in selected:
                selected.add(group)
                counts.update(group_strata[group])
    return selected


def _stratify_groups(
    clips: Clips, group_names: np.ndarray, fraction: float
) -> Iterator[tuple[list[str], int]]:
    """Yield each stratum's shuffled groups, and the number of them to hold out."""
    names, groups = factorize_strings(group_names.tolist())
    # The manifest's values determine the order, since renaming a domain does not change them.
    sort_keys = np.where(clips.subject == "", "\n" + clips.key, clips.subject)
    digests = b"".join(
        hashlib.blake2b(key.encode(), digest_size=8).digest()
        for key in sort_keys[np.unique(groups, return_index=True)[1]].tolist()
    )
    order = np.argsort(np.frombuffer(digests, ">u8"))
    classes = clips.is_live & clips.acquired, ~clips.is_live & clips.acquired
    has_live, has_attack = (has_class[order] for has_class in find_group_classes(groups, *classes))
    has_both = has_live & has_attack
    for stratum in (has_both, has_live & ~has_both, has_attack & ~has_both):
        min_count = 1 if fraction and (stratum is has_both or has_both.sum() < 2) else 0
        members = [names[index] for index in order[stratum].tolist()]
        yield members, max(min_count, round(fraction * len(members)))
