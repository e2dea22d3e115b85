"""The stored forms of a protocol definition."""

from copy import replace

from mmsafas.protocols.definitions import read_protocol_file

PROTOCOL_FILE = """
[minimal]

[full]
train = [{ domain = ["a", "b"], split = "train" }, { "Caméra" = { not = "o'k" } }]
dev = { split = "dev" }
test = { domain = "c" }
unseen = "subject"
test_people = 0.25
attack_groups = { paper = ["print", "cut"], screen = "replay" }
within = "session"
leave_out = "attack type"
folds = 3
"""


def test_compute_digest_matches_run_directories_of_release_0_1(tmp_path):
    (path := tmp_path / "suite.toml").write_text(PROTOCOL_FILE, "utf-8")
    minimal, full = read_protocol_file(path)
    with_domains = replace(
        full, train=replace(full.train, domains=("a", "b")), test=replace(full.test, domains=("c",))
    )
    digests = [definition.compute_digest() for definition in (minimal, full, with_domains)]
    assert digests == ["1dd67704", "479d2e5a", "e1886cd5"]
