"""The label convention: live is 1 everywhere, and a score is the probability of live."""

from mmsafas.formats.csv_files import normalize_name

CLASSES = ("spoof", "live")

_LIVE_WORDS = ("live", "real", "genuine", "bonafide")
_SPOOF_WORDS = ("spoof", "fake", "attack")
_WORDS = dict.fromkeys(_LIVE_WORDS, True) | dict.fromkeys(_SPOOF_WORDS, False)
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai"), True) | dict.fromkeys(
    ("false", "no", "n", "f", "falsch", "faux"), False
)

#: By column name, whether 1 and "true" mean live.
ONE_IS_LIVE = {prefix + word: is_live for word, is_live in _WORDS.items() for prefix in ("is", "")}


#: The names of a label column, least ambiguous first: "attack" may also be the attack type's.
LABEL_COLUMN_NAMES = [*(f"is{word}" for word in _WORDS), "label", "class", *_WORDS]


def parse_label_word(text: str) -> bool | None:
    """Return True for a word such as ``Real``, False for one such as ``attacks``, or None."""
    return _WORDS.get(normalize_name(text).removesuffix("s"))


def parse_flag(text: str) -> bool | None:
    """Return True for 1, true or yes, False for 0, -1, false or no, and otherwise None."""
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(text.replace(",", ".")))
    except ValueError:
        return _FLAGS.get(text.casefold())


def parse_label(text: str, one_is_live: bool | None, remedy: str = "") -> bool:
    """Return whether the label ``text`` means live.

    Args:
        text: A word such as ``live``, or a flag such as ``1``.
        one_is_live: The meaning of a true flag, on which data sets disagree. None rejects
            flags.
        remedy: Appended to the error message for an ambiguous flag.

    Raises:
        ValueError: The label is empty, unknown or ambiguous.
    """
    if not text:
        raise ValueError("the label is empty")
    if (is_live := parse_label_word(text)) is not None:
        return is_live
    if (flag := parse_flag(text)) is None:
        raise ValueError(
            f"the label {text!r} is neither {'/'.join(_LIVE_WORDS)} nor {'/'.join(_SPOOF_WORDS)}"
        )
    if one_is_live is None:
        raise ValueError(
            f"the label {text!r} could mean live or spoof; "
            f"name the column is_live or is_spoof{remedy}"
        )
    return flag == one_is_live
