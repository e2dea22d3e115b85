"""The names of the four OCIM protocols and of their domains."""

from collections.abc import Sequence

#: Each name has the letters of the sources, and then the letter of the target.
PROTOCOLS = ("OCI_M", "OMI_C", "OCM_I", "ICM_O")
OCIM_DOMAINS = {"O": "oulu_npu", "C": "casia_fasd", "I": "replay_attack", "M": "msu_mfsd"}
#: The synthetic corpus has the same protocols, under names that cannot be mistaken for OCIM.
SIMULATED_DOMAINS = {"O": "sim_o", "C": "sim_c", "I": "sim_i", "M": "sim_m"}


def find_ocim_protocol(sources: Sequence[str], target: str | None) -> str | None:
    """Return the name of the OCIM protocol with these real or simulated domains, or None."""
    for domains in (OCIM_DOMAINS, SIMULATED_DOMAINS):
        for name in PROTOCOLS:
            if target == domains[name[-1]] and set(sources) == set(domains.values()) - {target}:
                return name
    return None
