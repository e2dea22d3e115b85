"""Expansion of a protocol definition into one definition for each fold, on one data root."""

from collections.abc import Iterable, Iterator
from copy import replace
from functools import cache
from pathlib import Path
from typing import Any

from mmsafas.errors import UserError
from mmsafas.formats.manifest import list_domains, read_manifest
from mmsafas.formats.splits import SPLITS
from mmsafas.protocols.definitions import Definition
from mmsafas.protocols.selections import DOMAIN, SPLIT, Condition, Selection, get_normalized_column

#: Each fold is a run for every method and seed, so more is a mistake, such as a fold a subject.
MAX_FOLDS = 100


class FoldExpander:
    """Expands definitions on ``root``. A manifest is read once, and only if its rows matter."""

    def __init__(self, root: Path) -> None:
        self._domains = list_domains(root)
        self._read_clips = cache(lambda domain: read_manifest(root / domain))

    def __call__(self, definition: Definition) -> list[Definition]:
        """Return the folds, which have their ``domains`` and no ``within`` or ``leave_out``."""
        try:
            for part in definition.parts.values():
                self._check_values(part)
            folds = [
                fold
                for subset in self._expand_column(definition, definition.within, leave_out=False)
                for fold in self._expand_column(subset, definition.leave_out, leave_out=True)
            ]
            if len(folds) > MAX_FOLDS:
                raise UserError(f"it has {len(folds)} folds, over {MAX_FOLDS}; set folds")
            return list(map(self._resolve_domains, folds))
        except UserError as error:
            raise definition.make_error(error) from None

    def _expand_column(
        self, definition: Definition, column: str | None, leave_out: bool
    ) -> Iterator[Definition]:
        """Yield a definition for each value of ``column`` in ``test``, or for each of ``folds``.

        All parts are restricted to the value; with ``leave_out``, train and dev exclude it instead.
        """
        if not column:
            yield definition
            return
        values = self._list_test_values(definition.test, column)
        test_values: dict[str, tuple[str, ...]] = {value: (value,) for value in values}
        if leave_out and (count := definition.folds):
            if count > len(values):
                raise UserError(f"{count} folds need as many values of {column}, not {len(values)}")
            test_values = {str(index + 1): tuple(values[index::count]) for index in range(count)}
        for suffix, selected in test_values.items():
            parts: dict[str, Any] = {
                name: part.add_condition(Condition(column, selected, leave_out and name != "test"))
                for name, part in definition.parts.items()
            }
            yield replace(definition, name=f"{definition.name}-{suffix}", **parts)

    def _list_test_values(self, test: Selection, column: str) -> list[str]:
        domains = self._find_domains(test)
        values = set(domains)
        if column != DOMAIN:
            self._check_domains_exist(domains)
            manifests = zip(domains, map(self._read_clips, domains), strict=True)
            tested = (clips[test.match_rows(domain, clips)] for domain, clips in manifests)
            values = {v for clips in tested for v in get_normalized_column(clips, column).tolist()}
        if not (values := values - {""}):
            raise UserError(f"test selects nothing that has a {column}")
        return sorted(values)

    def _resolve_domains(self, fold: Definition) -> Definition:
        parts: dict[str, Any] = {}
        for name, part in fold.parts.items():
            if not (domains := self._find_domains(part)):
                raise UserError(f"{name} selects nothing")
            parts[name] = replace(part, domains=tuple(domains))
        return replace(fold, within=None, leave_out=None, folds=None, **parts)

    def _find_domains(self, part: Selection) -> list[str]:
        """Return the domains that ``part`` names, even if empty, and others that it matches."""
        named_domains = part.list_named_domains()
        selects_rows = any(condition.column != DOMAIN for condition in part.conditions)
        return named_domains + [
            domain
            for domain in filter(part.allows_domain, self._domains)
            if domain not in named_domains
            and (not selects_rows or part.match_rows(domain, self._read_clips(domain)).any())
        ]

    def _check_values(self, part: Selection) -> None:
        """Reject unknown values: a misspelled one would silently select or exclude nothing."""
        for condition in part.conditions:
            if (column := condition.column) == DOMAIN:
                self._check_domains_exist(condition.values if condition.negated else ())
                continue
            self._check_domains_exist(part.list_named_domains())
            known = self._list_values(filter(part.allows_domain, self._domains), column)
            if unknown := set(condition.values) - {*known, *(SPLITS if column == SPLIT else ())}:
                examples = ", ".join(known[:12]) + ", ..." * (len(known) > 12)
                raise UserError(
                    f"no clip has the {column} {min(unknown)!r}; the data has {examples or 'none'}"
                )

    def _list_values(self, domains: Iterable[str], column: str) -> list[str]:
        values, column_error = set[str](), None
        for domain in domains:
            try:
                values.update(get_normalized_column(self._read_clips(domain), column).tolist())
            except UserError as error:  # an alternative without this column may select the domain
                column_error = error
        if column_error and not values:
            raise column_error
        return sorted(values - {""})

    def _check_domains_exist(self, domains: Iterable[str]) -> None:
        if missing := [domain for domain in domains if domain not in self._domains]:
            raise UserError(
                f"the data root has no domain {missing[0]!r}, only {', '.join(self._domains)}"
            )
