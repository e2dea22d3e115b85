"""Selection of a protocol part's clips by conditions on the manifests' columns."""

from collections.abc import Iterable

import numpy as np
from msgspec import field

from mmsafas.formats.csv_files import normalize_name
from mmsafas.formats.manifest import Clips, to_text_array
from mmsafas.formats.scores import UNTYPED_ATTACK, factorize_strings
from mmsafas.formats.splits import normalize_split_name
from mmsafas.utils.records import Record

DOMAIN, SPLIT, SUBJECT, ATTACK_TYPE = "domain", "split", "subject", "attack_type"


def normalize_column_name(name: str) -> str:
    """Return the manifest's spelling of a built-in column. An extra column keeps its name."""
    built_in = {normalize_name(column): column for column in (DOMAIN, SPLIT, SUBJECT, ATTACK_TYPE)}
    return built_in.get(normalize_name(name), name)


def normalize_value(column: str, value: str) -> str:
    """Return a key that is equal for values that differ only in letter case or leading zeros."""
    if column == DOMAIN:  # the name of a directory
        return value
    if column == SPLIT:
        return normalize_split_name(value)
    value = value.strip().casefold()
    return value.lstrip("0") or "0" if value.isdecimal() else value


def get_normalized_column(clips: Clips, column: str) -> np.ndarray:
    """Return each clip's ``normalize_value`` in ``column``. Live clips have no attack type."""
    values = clips.domain if column == DOMAIN else clips.get_column(column)
    if column == ATTACK_TYPE:
        values = np.where(clips.is_live, "", np.where(values == "", UNTYPED_ATTACK, values))
    distinct_values, indices = factorize_strings(values.tolist())
    return to_text_array([normalize_value(column, value) for value in distinct_values])[indices]


def is_in(values: np.ndarray, members: Iterable[str]) -> np.ndarray:
    """Return ``np.isin(values, members)``, which NumPy computes in quadratic time for text."""
    return np.fromiter(map(set(members).__contains__, values.tolist()), bool, len(values))


class Condition(Record, frozen=True):
    """``column`` has one of ``values`` or, if ``negated``, none of them."""

    column: str = field(name="column")
    values: tuple[str, ...] = field(name="values")
    negated: bool = field(name="negated", default=False)

    def match_rows(self, clips: Clips) -> np.ndarray:
        """Return a mask of ``clips``. Every live clip meets a condition on the attack type."""
        mask = is_in(get_normalized_column(clips, self.column), self.values) != self.negated
        return mask | clips.is_live if self.column == ATTACK_TYPE else mask


class Selection(Record, frozen=True):
    """The clips that meet all the conditions of any one alternative.

    Attributes:
        domains: The clips' domains, once a data root is known, in the order of the hyperplanes.
    """

    alternatives: tuple[tuple[Condition, ...], ...] = field(name="alternatives")
    domains: tuple[str, ...] = field(name="domains", default=())

    @property
    def conditions(self) -> list[Condition]:
        return [condition for alternative in self.alternatives for condition in alternative]

    def add_condition(self, condition: Condition) -> Selection:
        """Return a selection with ``condition`` in every alternative."""
        return Selection(tuple((*alternative, condition) for alternative in self.alternatives))

    def match_rows(self, domain: str, clips: Clips) -> np.ndarray:
        """Return a mask of one domain's clips, which need only the columns of its alternatives."""
        mask = np.zeros(len(clips), bool)
        for alternative in self.alternatives:
            if _allows_domain(alternative, domain):
                mask |= np.all([c.match_rows(clips) for c in alternative if c.column != DOMAIN], 0)
        return mask

    def list_named_domains(self) -> list[str]:
        """Return the domains that are selected by name, in the order of the definition."""
        domains = (
            domain
            for alternative in self.alternatives
            for condition in alternative
            if condition.column == DOMAIN and not condition.negated
            for domain in condition.values
            if _allows_domain(alternative, domain)
        )
        return list(dict.fromkeys(domains))

    def allows_domain(self, domain: str) -> bool:
        """Return whether ``domain`` meets the domain conditions of any alternative."""
        return any(_allows_domain(alternative, domain) for alternative in self.alternatives)


def _allows_domain(alternative: Iterable[Condition], domain: str) -> bool:
    return all((domain in c.values) != c.negated for c in alternative if c.column == DOMAIN)
