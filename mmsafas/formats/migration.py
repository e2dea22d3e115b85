"""Converts stored data of earlier formats to the current one.

Formats 1 and 2 store the threshold's provenance only as the text ``threshold_source``. This
is the
only module that parses that text.
"""

import re
from collections.abc import Mapping
from typing import Any

from mmsafas.errors import UserError

MODEL_FORMAT_VERSION = 3

_CALIBRATION = re.compile(
    r"(?P<request>calibrated on (?P<data>.*?)( \([^()]*\))? for an? (observed )?[AB]PCER of [^:,]*)"
)
_ADAPTATION = re.compile(r"adapted to (?P<data>.*?)( from live samples alone.*)?$")
_AMP_WRAPPERS = (("mmsafas.Bfloat16OptimWrapper", None), ("AmpOptimWrapper", "float16"))


def get_format_version(stored: Any, origin: object, latest: int) -> int:
    """Return the ``format`` of metadata from the file ``origin``, from 1 to ``latest``."""
    version = stored.get("format") if isinstance(stored, Mapping) else None
    if type(version) is not int or version < 1:
        raise UserError(f"{origin} has corrupt metadata: invalid format={version!r}")
    if version > latest:
        raise UserError(f"{origin} has format {version}, of a newer mmsafas; upgrade this one")
    return version


def migrate_model_metadata(stored: Any, origin: object) -> dict[str, Any]:
    """Return the model metadata of the file ``origin`` with the current format's keys.

    Invalid values are passed through, for ``ModelMetadata`` to reject.
    """
    version, metadata = get_format_version(stored, origin, MODEL_FORMAT_VERSION), dict(stored)
    if version < 2:
        metadata |= _derive_format2_keys(metadata)
    if version < 3:
        metadata |= _derive_format3_keys(metadata)
    return metadata


def migrate_journal_entry(values: list[Any]) -> list[Any]:
    """Return the ``values`` of a journal line with those that older formats omit.

    Format 1 stores no context boxes. Formats 1 and 2 store no flag for sanitized images.
    """
    return values + ["", False][len(values) - 5 :]


def normalize_precision(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``recipe`` with mixed precision stated by ``amp`` alone.

    Formats 1 and 2 store ``--amp`` as the optimizer wrapper that suited the run's first device.
    """
    wrapper = dict(recipe.get("optim_wrapper") or {})
    wrapper_and_dtype = wrapper.get("type"), wrapper.get("dtype")
    if has_amp_wrapper := wrapper_and_dtype in _AMP_WRAPPERS:
        wrapper = {k: v for k, v in wrapper.items() if k != "dtype"} | {"type": "OptimWrapper"}
    return {**recipe, "optim_wrapper": wrapper, "amp": has_amp_wrapper or bool(recipe.get("amp"))}


def _derive_format2_keys(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Add the views and lineage: format 1 has one face crop view, and only names its sources."""
    return {
        "views": [{"size": metadata.get("input_size"), "area": metadata.get("test_area")}],
        "lineage": [{"name": name} for name in _get_list(metadata, "sources")],
    }


def _derive_format3_keys(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the provenance, and remove a calibration's confidence claim.

    That claim counted the frames of an unnamed recording as independent samples.
    """
    description = str(metadata.get("threshold_source"))
    if description.startswith("equal error on"):
        return {"threshold_origin": "validation", "threshold_data": metadata.get("sources")}
    if match := _CALIBRATION.match(description):
        origin = "calibration"
        description = f"{match['request']} by mmsafas 0.1; calibrate again for an error bound"
    elif match := _ADAPTATION.match(description):
        origin = "adaptation"
    else:
        return {"threshold_origin": "default"}
    names = match["data"].split(", ")
    return {
        "threshold_source": description,
        "threshold_origin": origin,
        "threshold_data": names,
        "lineage": _get_list(metadata, "lineage")
        + [{"name": name, "stage": origin} for name in names],
    }


def _get_list(metadata: Mapping[str, Any], key: str) -> list[Any]:
    value = metadata.get(key, [])
    return list(value) if isinstance(value, list | tuple) else [value]
