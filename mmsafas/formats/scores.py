"""Labeled scores, one for each sample."""

from dataclasses import dataclass

import numpy as np

from mmsafas.formats.csv_files import unify_spellings

UNTYPED_ATTACK = "attack"
#: The value of ``polarity`` in every JSON result.
POLARITY = "a higher score is more live; a sample is accepted when score >= threshold"


@dataclass(frozen=True)
class Scores:
    """Columns of shape ``(samples,)``. Unknown text is empty.

    Attributes:
        score: Higher is more live, on any scale. NaN is a failure to acquire.
        subject: The subject, or else the recording.
        key: The sample's identifier.
    """

    score: np.ndarray
    is_live: np.ndarray
    attack_type: np.ndarray
    subject: np.ndarray
    key: np.ndarray

    @classmethod
    def from_columns(cls, score: object, is_live: object, **text: object) -> Scores:
        """Build from any sequences; ``attack_type``, ``subject`` and ``key`` are optional."""
        values = np.asarray(score, np.float64)
        blank = dict.fromkeys(("attack_type", "subject", "key"), np.full(len(values), "", object))
        columns = {name: _to_object_array(strings) for name, strings in text.items()}
        return cls(values, np.asarray(is_live, bool), **(blank | columns))

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: np.ndarray) -> Scores:
        return Scores(**{name: column[rows] for name, column in vars(self).items()})

    def select_domain(self, domain: str) -> Scores:
        """Return the rows whose key starts with ``domain``, as the keys of a run's scores do."""
        return self[np.array([key.startswith(f"{domain}/") for key in self.key.tolist()], bool)]

    def get_live_scores(self) -> np.ndarray:
        """Return the scores of the acquired live samples."""
        return self.score[self.is_live & ~np.isnan(self.score)]

    def group_attacks_by_type(self) -> dict[str, np.ndarray]:
        """Return the scores of the acquired attacks, by attack type."""
        return {
            attack_type: self.score[rows]
            for attack_type, rows in self.group_rows_by_attack_type().items()
        }

    def group_rows_by_attack_type(self) -> dict[str, np.ndarray]:
        """Return the row indices of the acquired attacks. Each is in exactly one type."""
        return self._group_rows(~self.is_live & ~np.isnan(self.score))

    def count_failures_by_attack_type(self) -> dict[str, int]:
        """Return the number of attacks without a score, by attack type."""
        failed = self._group_rows(~self.is_live & np.isnan(self.score))
        return {attack_type: len(rows) for attack_type, rows in failed.items()}

    def _group_rows(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        """Group ``mask`` by attack type as a score file does: blank is ``attack``, in any case."""
        if not mask.any():
            return {}
        attacks = np.flatnonzero(~self.is_live)
        spellings, codes = factorize_strings(self.attack_type[attacks].tolist())
        names, name_indices = factorize_strings(
            unify_spellings(n.strip() or UNTYPED_ATTACK for n in spellings)
        )
        rows, codes = attacks[mask[attacks]], name_indices[codes[mask[attacks]]]
        ends = np.bincount(codes, minlength=len(names)).cumsum()
        groups = dict(
            zip(
                names,
                np.split(rows[np.argsort(codes, kind="stable")], ends[:-1]),
                strict=True,
            )
        )
        return {name: groups[name] for name in sorted(groups) if len(groups[name])}


def _to_object_array(strings: object) -> np.ndarray:
    """Convert to Python strings, so that many rows of a few values reference a few objects."""
    if isinstance(strings, np.ndarray) and strings.dtype == object:
        return strings
    return np.asarray(strings, np.dtypes.StringDType).astype(object)


def factorize_strings(strings: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the distinct strings in order of appearance, and each string's index among them."""
    index = {name: position for position, name in enumerate(dict.fromkeys(strings))}
    return list(index), np.fromiter(map(index.__getitem__, strings), np.intp, len(strings))


def average_by_video(
    frame_scores: np.ndarray, video_indices: np.ndarray, video_count: int
) -> np.ndarray:
    """Return each video's mean over its scored frames, or NaN if it has none."""
    is_scored = ~np.isnan(frame_scores)
    totals = np.bincount(video_indices[is_scored], frame_scores[is_scored], video_count)
    counts = np.bincount(video_indices[is_scored], minlength=video_count)
    return np.divide(totals, counts, out=np.full(video_count, np.nan), where=counts > 0)
