"""Selection of the clips of a protocol's parts, with checks for missing classes and leakage."""

from copy import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np

from mmsafas.errors import UserError
from mmsafas.formats.manifest import Clips, read_manifest, to_text_array
from mmsafas.protocols.definitions import Definition
from mmsafas.protocols.grouping import get_group_names
from mmsafas.protocols.holdout import get_holdout_group_names, select_holdout_groups
from mmsafas.protocols.selections import (
    ATTACK_TYPE,
    SUBJECT,
    get_normalized_column,
    is_in,
    normalize_value,
)
from mmsafas.protocols.subjects import get_subject_ids

#: The clips of ``train``, ``dev`` or ``test``, by domain.
type Part = dict[str, Clips]


def select_parts(root: Path, definition: Definition, training: bool = True) -> dict[str, Part]:
    """Return the clips of each part of a fold, by the part's name.

    Args:
        root: The data root.
        definition: A fold from ``FoldExpander``.
        training: False selects only ``test``, so that the sources need not exist.

    Raises:
        UserError: A part lacks a class, or two parts overlap.
    """
    read_clips = cache(lambda domain: read_manifest(root / domain))
    try:
        parts = {
            name: {d: read_clips(d)[part.match_rows(d, read_clips(d))] for d in part.domains}
            for name, part in definition.parts.items()
            if training or name == "test"
        }
        _check_classes(parts)
        if definition.test_people:
            parts = _divide_subjects(root, parts, definition.test_people)
            _check_classes(parts, " after test_people has divided the subjects")
        _check_disjoint(
            root, {n: Clips.concatenate([*p.values()]) for n, p in parts.items()}, definition
        )
    except UserError as error:
        raise definition.make_error(error) from None
    return {
        name: {domain: _merge_attack_types(clips, definition) for domain, clips in part.items()}
        for name, part in parts.items()
    }


def find_missing_class(clips: Clips) -> str | None:
    """Return ``live samples`` or ``attacks`` if ``clips`` has no acquired one, otherwise None."""
    is_live = clips.is_live[clips.acquired]
    return "live samples" if not is_live.any() else "attacks" if is_live.all() else None


def _divide_subjects(root: Path, parts: dict[str, Part], fraction: float) -> dict[str, Part]:
    test_groups = select_holdout_groups(
        [
            (clips, get_holdout_group_names(root, clips), fraction)
            for clips in parts["test"].values()
        ]
    )
    return {
        name: {
            domain: clips[
                is_in(get_holdout_group_names(root, clips), test_groups) == (name == "test")
            ]
            for domain, clips in part.items()
        }
        for name, part in parts.items()
    }


def _check_classes(parts: dict[str, Part], message_suffix: str = "") -> None:
    """Require both classes in each source and target, and in the pooled domains of ``dev``."""
    for name, part in parts.items():
        subsets = {", ".join(part): Clips.concatenate([*part.values()])} if name == "dev" else part
        for domains, clips in subsets.items():
            if missing_class := find_missing_class(clips):
                missing = f"no {missing_class}" if clips.acquired.any() else "nothing"
                raise UserError(f"{name} selects {missing} in {domains}{message_suffix}")


def _check_disjoint(root: Path, parts: dict[str, Clips], definition: Definition) -> None:
    # By default, named subjects, or else recordings, must be disjoint.
    columns = (SUBJECT,) if definition.unseen is None else definition.unseen

    def get_values(clips: Clips, column: str) -> np.ndarray:
        if column == SUBJECT:
            return get_group_names(clips, get_subject_ids(root, clips))
        return get_normalized_column(clips, column)

    for column in definition.unseen or ():
        for name, clips in parts.items():
            if (get_normalized_column(clips, column) == "").all():
                raise UserError(f"it claims an unseen {column}, but no clip of {name} names one")
    for (first_name, first), (second_name, second) in combinations(parts.items(), 2):
        location = f"in both {first_name} and {second_name}"
        first_keys, second_keys = (clips.domain + "/" + clips.key for clips in (first, second))
        if (overlap := is_in(second_keys, first_keys.tolist())).any():
            raise UserError(f"the clip {second_keys[overlap][0]} is {location}")
        # Train and dev may have the same conditions, but never the same subjects.
        for column in columns if second_name == "test" else {SUBJECT} & set(columns):
            values = get_values(second, column)
            if (overlap := is_in(values, set(get_values(first, column).tolist()) - {""})).any():
                label, value = column, values[overlap][0]
                if column == SUBJECT:
                    subject = second.subject[overlap][0]
                    label = column if subject else "recording"
                    value = subject or value.partition(":")[2]
                hint = "" if definition.unseen else "; if that is intended, set unseen = []"
                raise UserError(f"the {label} {value!r} is {location}{hint}")


def _merge_attack_types(clips: Clips, definition: Definition) -> Clips:
    if not (groups := definition.attack_groups):
        return clips
    names = {normalize_value(ATTACK_TYPE, value): name for name in groups for value in groups[name]}
    keys = get_normalized_column(clips, ATTACK_TYPE).tolist()
    merged_types = [names.get(*pair) for pair in zip(keys, clips.attack_type.tolist(), strict=True)]
    return replace(clips, attack_type=to_text_array(merged_types))
