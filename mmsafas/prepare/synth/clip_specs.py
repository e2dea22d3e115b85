"""The clips that are simulated for one subject."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from mmsafas.augmentation.attacks import ATTACKS
from mmsafas.config.protocols import SIMULATED_NAMES

_OULU_SPLITS = ("train", "dev", "test", "train")
_OULU_ATTACKS = {"": None} | {f"{name}{n}": name for name in ("print", "replay") for n in (1, 2)}
MIN_PUBLIC_SUBJECTS = len(_OULU_SPLITS)


class ClipSpec(NamedTuple):
    """A clip to simulate. ``attack`` is a key of ``ATTACKS``, or None for a live clip."""

    name: str
    take: int
    attack: str | None
    attack_type: str
    split: str
    columns: Mapping[str, str]


def list_clip_specs(domain: str, index: int, takes: int, like_public: bool) -> list[ClipSpec]:
    """Return the clips of the subject with ``index`` in ``domain``: half live, half attacks.

    With ``like_public``, they have the splits and columns of the data set that ``domain``
    simulates. OULU-NPU's phones, sessions, printers and displays then differ only in name.
    """
    if like_public and domain == SIMULATED_NAMES["oulu_npu"]:
        split = _OULU_SPLITS[index % len(_OULU_SPLITS)]
        return [
            ClipSpec(phone + session, 0, attack, name, split, {"phone": phone, "session": session})
            for phone, session, (name, attack) in product("123456", "123", _OULU_ATTACKS.items())
        ]
    split = "test" if like_public and index % 4 == 3 else "train"
    return [
        ClipSpec(f"{take}{attack_index}", take, attack, attack or "", split, {})
        for take in range(takes)
        for attack_index, attack in enumerate([None] * len(ATTACKS) + list(ATTACKS))
    ]
