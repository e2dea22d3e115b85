"""Subject identifiers that are comparable across domains."""

from pathlib import Path

import numpy as np

from mmsafas.formats.csv_files import fold_text
from mmsafas.formats.manifest import Clips, read_domain_metadata, to_text_array

#: Layouts that each read one published data set.
DATA_SET_LAYOUTS = {
    *("oulu_npu", "casia_fasd", "replay_attack", "msu_mfsd"),
    *("replay_mobile", "celeba_spoof", "siw_mv2", "rose_youtu"),
}
#: Layouts that read other projects' crops of any published data set.
PREPROCESSED_LAYOUTS = {"safas", "ssdg", "flip"}
PUBLIC_LAYOUTS = DATA_SET_LAYOUTS | PREPROCESSED_LAYOUTS


def get_subject_ids(root: Path, clips: Clips) -> np.ndarray:
    """Return each clip's subject identifier, which is empty if no subject is named.

    In a user's data, a name is one subject in all domains, in any letter case. Each published
    data
    set numbers its subjects separately, so their identifiers get a prefix.
    """
    pairs = list(zip(clips.domain.tolist(), clips.subject.tolist(), strict=True))
    prefixes = {
        domain: _get_subject_prefix(root / domain) for domain in {domain for domain, _ in pairs}
    }
    subject_ids = {
        (domain, subject): subject and prefixes[domain] + fold_text(subject)
        for domain, subject in set(pairs)
    }
    return to_text_array([subject_ids[pair] for pair in pairs])


def _get_subject_prefix(domain: Path) -> str:
    layout = read_domain_metadata(domain).layout
    if layout in DATA_SET_LAYOUTS:
        return f"{layout}/"
    return f"{domain.name}/" if layout in PREPROCESSED_LAYOUTS else ""
