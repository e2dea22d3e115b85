"""Protocols on a data root: the clips for training, for the threshold, and for testing."""

import re
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mmsafas.config.settings import Settings
from mmsafas.config.shipped import CONFIGS
from mmsafas.errors import UserError
from mmsafas.formats.manifest import MISSING_DATA_HINT, list_domains
from mmsafas.protocols.definitions import Definition, read_protocol_file
from mmsafas.protocols.folds import FoldExpander
from mmsafas.protocols.ocim import OCIM_DOMAINS, PROTOCOLS, SIMULATED_DOMAINS, find_ocim_protocol
from mmsafas.protocols.selections import DOMAIN, Condition, Selection

OCIM = "ocim"
SIMULATED_NAMES = {OCIM_DOMAINS[letter]: name for letter, name in SIMULATED_DOMAINS.items()} | {
    "celeba_spoof": "sim_celeba",
    "siw_mv2": "sim_siw",
}


@dataclass(frozen=True)
class Protocol:
    """A protocol on one data root.

    Attributes:
        definition: None for whole domains with at most one target, as ``--sources``, ``--target``
            and the four OCIM protocols give.
    """

    root: Path
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    definition: Definition | None = None

    @classmethod
    def from_definition(cls, root: Path, definition: Definition) -> Protocol:
        """Return the protocol of ``definition``; an OCIM protocol needs only its domains."""
        stored = None if definition in _list_ocim_definitions() else definition
        return cls(root, definition.train.domains, definition.test.domains, stored)

    @property
    def target(self) -> str | None:
        """The target, if it is one whole domain."""
        return self.targets[0] if self.targets and not self.definition else None

    @property
    def dev_domains(self) -> tuple[str, ...]:
        return self.definition.dev.domains if self.definition and self.definition.dev else ()

    @property
    def name(self) -> str:
        """``OCI_M`` for an OCIM protocol, however it was selected; ``a+b_to_c`` if unnamed."""
        if self.definition:
            return self.definition.name
        unnamed = "+".join(self.sources) + (f"_to_{self.target}" if self.target else "")
        return find_ocim_protocol(self.sources, self.target) or unnamed

    @property
    def suite(self) -> str:
        """The name of the group of protocols that share a report table."""
        return self.definition.suite if self.definition else ""

    @property
    def directory_name(self) -> str:
        """The run directory's name, which changes with any edit of the definition."""
        if not self.definition:
            return self.name
        return f"{re.sub(r'[^\w+-]+', '_', self.name)[:60]}-{self.definition.compute_digest()}"

    @property
    def test_name(self) -> str:
        return self.target or self.directory_name

    def to_settings(self) -> dict[str, Any]:
        """Return settings that select this protocol without reading its file."""
        if self.definition:
            return {"protocol": self.definition.to_stored()}
        if self.name in PROTOCOLS:
            return {"protocol": self.name}
        return {"target": self.target}


def resolve_protocol(settings: Settings | Mapping[str, Any], training: bool = True) -> Protocol:
    """Return the one protocol that ``data_root``, ``protocol``, ``sources`` and ``target`` select.

    Unless ``training`` is true, only the targets must exist on disk.
    """
    settings = settings if isinstance(settings, Settings) else Settings.from_config(settings)
    root = Path(settings.data_root).expanduser()
    present, target = list_domains(root), settings.target
    if settings.sources or target:
        sources = settings.sources or tuple(domain for domain in present if domain != target)
        protocol = Protocol(root, sources, (target,) if target else ())
    elif isinstance(settings.protocol, Definition):
        protocol = Protocol.from_definition(root, settings.protocol)
    else:
        protocol, *others = find_protocols(settings.protocol or PROTOCOLS[0], root)
        if others:
            file = _split_file_and_name(settings.protocol or "")[0]
            names = [f"{file}:{fold.name}" if file else fold.name for fold in (protocol, *others)]
            raise UserError(
                f"{settings.protocol} is {len(names)} protocols; run them with `mmsafas "
                f"benchmark`, or name one: {', '.join(names)}"
            )
    check_domains(protocol, training)
    return protocol


def find_protocols(name: str, root: Path) -> list[Protocol]:
    """Return the protocols of ``FILE.toml[:NAME]``, or of a shipped file, protocol or fold."""
    present = set(list_domains(root))
    simulated = present.isdisjoint(SIMULATED_NAMES) and present & {*SIMULATED_NAMES.values()}
    file, requested = _split_file_and_name(name)
    definitions = read_protocol_file(file) if file else list_shipped_protocols()
    expand_folds, matches, expanded = FoldExpander(root), [], []
    for definition in definitions:
        prefix = definition.name.casefold()
        all_folds = requested in ("", prefix) or (not file and requested == definition.suite)
        if all_folds or requested.startswith(f"{prefix}-"):
            folds = expand_folds(_use_simulated_domains(definition) if simulated else definition)
            expanded += folds
            matches += [fold for fold in folds if all_folds or fold.name.casefold() == requested]
    if not matches:
        choices = [definition.name for definition in expanded or definitions]
        if not file and not expanded:
            choices = [*PROTOCOLS, *dict.fromkeys(d.suite for d in definitions), "or a .toml file"]
        raise UserError(f"unknown protocol {name!r}; choose one of {', '.join(choices)}")
    return [Protocol.from_definition(root, definition) for definition in matches]


def list_leave_one_out_protocols(root: Path) -> list[Protocol]:
    """Return one protocol for each domain of ``root``, with that domain as the target."""
    present = list_domains(root)
    if set(present) in (set(OCIM_DOMAINS.values()), set(SIMULATED_DOMAINS.values())):
        return find_protocols(OCIM, root)
    return [resolve_protocol({"data_root": root, "target": domain}) for domain in present]


def check_domains(protocol: Protocol, training: bool = True) -> None:
    """Raise ``UserError`` if a required domain is missing, repeated, or a source and the target."""
    root, sources, definition = protocol.root, protocol.sources, protocol.definition
    present = list_domains(root)
    for domain in (
        (*sources, *protocol.dev_domains, *protocol.targets) if training else protocol.targets
    ):
        if domain not in present:
            reason = f"{root} has no domain {domain!r}, only {', '.join(present)}"
            if definition:
                raise definition.make_error(reason)
            raise UserError(
                f"{reason}; choose among those with --sources and --target, or {MISSING_DATA_HINT}"
            )
    if (target := protocol.target) in sources:
        raise UserError(f"{target!r} is both a source and the target; a target must stay unseen")
    if len(set(sources)) < len(sources):
        raise UserError(f"a source is named twice in {', '.join(sources)}")
    if training and not sources:
        raise UserError(f"{root} has no domain to train on besides the target {target!r}")


@cache
def list_shipped_protocols() -> list[Definition]:
    """Return the definitions in the shipped protocol files."""
    files = sorted((CONFIGS / "protocols").glob("*.toml"))
    return [definition for file in files for definition in read_protocol_file(file)]


@cache
def _list_ocim_definitions() -> list[Definition]:
    """Return the OCIM protocols on real and on simulated domains, as ``FoldExpander`` would."""

    def set_domains(part: Selection) -> Selection:
        return replace(part, domains=tuple(part.list_named_domains()))

    real = [definition for definition in list_shipped_protocols() if definition.suite == OCIM]
    return [
        replace(definition, train=set_domains(definition.train), test=set_domains(definition.test))
        for definition in (*real, *map(_use_simulated_domains, real))
    ]


def _use_simulated_domains(definition: Definition) -> Definition:
    def rename_domains(condition: Condition) -> Condition:
        names = tuple(SIMULATED_NAMES.get(name, name) for name in condition.values)
        return replace(condition, values=names) if condition.column == DOMAIN else condition

    parts: dict[str, Any] = {
        name: Selection(
            tuple(tuple(map(rename_domains, conditions)) for conditions in part.alternatives)
        )
        for name, part in definition.parts.items()
    }
    return replace(definition, **parts)


def _split_file_and_name(text: str) -> tuple[Path | None, str]:
    if match := re.fullmatch(r"(.+?\.toml)(?::(.+))?", text, re.IGNORECASE):
        return Path(match[1]).expanduser(), (match[2] or "").casefold()
    return None, text.casefold() or "?"
