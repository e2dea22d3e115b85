"""Generated domains, which their generator may overwrite."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from mmsafas.errors import UserError
from mmsafas.formats import manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata


def check_replaceable(directories: Iterable[Path], generator: str) -> None:
    """Raise ``UserError`` if a directory has anything but earlier output of ``generator``."""
    for directory in directories:
        has_metadata = (directory / manifest.DOMAIN_METADATA_FILE).exists()
        is_generated = has_metadata and manifest.read_domain_metadata(directory).layout == generator
        if not is_generated and any(directory.glob("*")):
            raise UserError(f"{directory} holds other data than {generator}'s; choose another root")


def start_domain(directory: Path, generator: str, rule: CropRule, source: str | None) -> None:
    """Reset ``directory`` to its metadata and an empty ``crops`` directory, with no manifest."""
    check_replaceable([directory], generator)
    (directory / manifest.MANIFEST_FILE).unlink(missing_ok=True)
    shutil.rmtree(directory / "crops", ignore_errors=True)
    metadata = DomainMetadata(
        layout=generator, crop_rule=rule, cropped=True, simulated=True, source=source
    )
    manifest.write_domain_metadata(directory, metadata)
    (directory / "crops").mkdir()
