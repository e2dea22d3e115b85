"""The three splits, and their spellings."""

import re
from functools import lru_cache

from mmsafas.formats.csv_files import fold_text, normalize_name

SPLITS = ("train", "dev", "test")

_SPELLINGS = {
    "train": "train|training|trn|trainval",
    "dev": "dev|devel|develop|development|val|valid|validate|validation",
    "test": "test|testing|tst|eval|evaluate|evaluation|holdout|heldout",
}
_NOUN = "(?:set|split|data|dataset|files|images|imgs|videos|release)?"
_PATTERNS = {
    split: re.compile(f"{_NOUN}(?:{spellings}){_NOUN}s?") for split, spellings in _SPELLINGS.items()
}


def split_words(name: str) -> list[str]:
    """Split a name into lowercase words: ``RealVideos_2`` gives ``real``, ``videos`` and ``2``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


@lru_cache(maxsize=1024)
def parse_split(name: str) -> str:
    """Return the split that all of ``name`` spells, as ``Validation set`` does, or ``""``."""
    key = normalize_name(name)
    return next((split for split, pattern in _PATTERNS.items() if pattern.fullmatch(key)), "")


@lru_cache(maxsize=1024)
def normalize_split_name(text: str) -> str:
    """Return the manifest's spelling of the split that a table's value or a setting names.

    ``Val`` is ``dev``, and ``test2`` and ``public_test`` are ``test``. A custom name, such as
    ``fold1``, is kept in lower case.
    """
    splits = {parse_split(text)} - {""} or set(map(parse_split, split_words(text))) - {""}
    return splits.pop() if len(splits) == 1 else fold_text(text.strip())
