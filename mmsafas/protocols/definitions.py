"""Protocol files: TOML with a table for each protocol. docs/protocols.md describes them."""

import hashlib
import json
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from mmsafas.errors import UserError
from mmsafas.formats.csv_files import read_text
from mmsafas.formats.splits import SPLITS
from mmsafas.protocols.selections import (
    Condition,
    Selection,
    normalize_column_name,
    normalize_value,
)
from mmsafas.utils.records import Record

_KEYS = (*SPLITS, "unseen", "leave_out", "folds", "within", "test_people", "attack_groups")


class Definition(Record, frozen=True, kw_only=True):
    """A protocol's definition, which checkpoints and the configs of a sweep's jobs store.

    Attributes:
        suite: The stem of its file. A report averages over one suite.
        dev: Selects the epoch and the threshold. Without it, subjects are held out of ``train``.
        unseen: Columns whose values in ``test`` must be in no other part.
        test_people: The fraction of ``test``'s subjects that are tested, and in no other part.
        attack_groups: Attack types that are reported as one, by the group's name.
        within, leave_out, folds: Expand it into several protocols; see ``FoldExpander``.
    """

    name: str = field(name="name")
    suite: str = field(name="suite")
    train: Selection = field(name="train")
    test: Selection = field(name="test")
    dev: Selection | None = field(name="dev", default=None)
    unseen: tuple[str, ...] | None = field(name="unseen", default=None)
    test_people: Annotated[float, Meta(gt=0, lt=1)] | None = field(name="test_people", default=None)
    attack_groups: dict[str, tuple[str, ...]] = field(name="attack_groups", default_factory=dict)
    within: str | None = field(name="within", default=None)
    leave_out: str | None = field(name="leave_out", default=None)
    folds: Annotated[int, Meta(ge=2)] | None = field(name="folds", default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds and not self.leave_out:
            raise UserError(f"folds={self.folds} requires a column in leave_out")

    @property
    def parts(self) -> dict[str, Selection]:
        return {name: part for name in SPLITS if (part := getattr(self, name))}

    def to_stored(self) -> dict[str, Any]:
        """Return the values by stored key, as JSON types."""
        return json.loads(json.dumps(self.to_dict()))

    def compute_digest(self) -> str:
        """Return 8 hexadecimal digits that change with any value of the definition.

        The digest is part of the names of existing run directories, so the hashed text is a stored
        format: its literal words do not follow the names of classes or fields.
        """
        text = (
            f"Definition(name={self.name!r}, suite={self.suite!r}, "
            f"train={_format_selection(self.train)}, test={_format_selection(self.test)}, "
            f"dev={self.dev and _format_selection(self.dev)}, unseen={self.unseen!r}, "
            f"test_people={self.test_people!r}, attack_groups={self.attack_groups!r}, "
            f"within={self.within!r}, leave_out={self.leave_out!r}, folds={self.folds!r})"
        )
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def make_error(self, reason: object) -> UserError:
        """Return an error that names this protocol."""
        return UserError(f"protocol {self.name!r}: {reason}")


def _format_selection(selection: Selection) -> str:
    template = "Condition(column={column!r}, values={values!r}, negated={negated!r})"
    stored = selection.to_dict()
    alternatives = [_format_tuple([*map(template.format_map, a)]) for a in stored["alternatives"]]
    return f"Selection(alternatives={_format_tuple(alternatives)}, domains={selection.domains!r})"


def _format_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def read_protocol_file(path: Path) -> list[Definition]:
    """Read a file's definitions. Keys above the first table are defaults for every protocol.

    Raises:
        UserError: The file has no protocol, or an invalid key or value.
    """
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    defaults = {key: content.pop(key) for key in _KEYS if key in content}
    definitions = []
    for name, table in content.items():
        if not isinstance(table, dict):
            raise UserError(f"{path}: {_describe_unknown_key(name)}")
        try:
            values = {key: _parse_value(key, value) for key, value in (defaults | table).items()}
            values = {"train": Selection(((),)), "test": Selection(((),))} | values
            definitions.append(Definition.from_dict({"name": name, "suite": path.stem} | values))
        except UserError as error:
            raise UserError(f"{path}, protocol {name!r}: {error}") from None
    if not definitions:
        raise UserError(f"{path} has no protocol; start one with its name, as in [my_protocol]")
    return definitions


def _parse_value(key: str, value: Any) -> Any:
    if key not in _KEYS:
        raise UserError(_describe_unknown_key(key))
    if key in SPLITS:
        tables = value if isinstance(value, list) else [value]
        if not tables or not all(isinstance(table, dict) for table in tables):
            raise UserError(
                f'{key} is a table such as {{ domain = "door" }}, or a list of them, got {value!r}'
            )
        return Selection(tuple(tuple(map(_parse_condition, t, t.values())) for t in tables))
    if key == "unseen" and value != []:
        return list(map(normalize_column_name, _to_strings(key, value)))
    if key in ("within", "leave_out") and isinstance(value, str):
        return normalize_column_name(value)
    if key == "attack_groups" and isinstance(value, dict):
        return {group: _to_strings(group, attack_types) for group, attack_types in value.items()}
    return value


def _parse_condition(key: str, value: Any) -> Condition:
    column, negated = normalize_column_name(key), isinstance(value, dict) and list(value) == ["not"]
    texts = _to_strings(key, value["not"] if negated else value)
    return Condition(column, tuple(normalize_value(column, text) for text in texts), negated)


def _to_strings(key: str, value: Any) -> list[str]:
    """Convert a scalar or a list of scalars, such as numbers or dates, to a list of strings."""
    values = value if isinstance(value, list) else [value]
    if not values or any(isinstance(item, list | dict) for item in values):
        raise UserError(f"{key} takes a value, a list of values or {{ not = ... }}, not {value!r}")
    return list(map(str, values))


def _describe_unknown_key(key: str) -> str:
    matches = get_close_matches(key.lower(), _KEYS, 1, 0.7)
    hint = f"did you mean {matches[0]}?" if matches else f"the keys are {', '.join(_KEYS)}"
    return f"there is no key {key!r}; {hint}"
