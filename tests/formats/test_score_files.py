import csv
import json
import sys

import numpy as np
import pytest

from mmsafas.formats.score_files import read_scores, write_scores
from mmsafas.formats.scores import Scores
from tests.support import require_shared_data, run

BOB = """claimed_id,test_label,is_bonafide,attack_type,score
1,a,True,,0.75
1,a,False,print,-0.5
2,b,False,print,nan
"""


def write_score_file(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scores.txt").write_bytes(text.encode(encoding))
    return tmp_path / "scores.txt"


def test_metrics_bob_score_files_give_published_counts(cli):
    files = (
        require_shared_data("scores/test-1.txt"),
        "--dev",
        require_shared_data("scores/dev-1.txt"),
    )
    test = json.loads(cli("metrics", *files, "--json").out)
    counts = ("false_accepts", "num_attacks", "false_rejects", "num_live")
    assert test["threshold"] == pytest.approx(-0.008025, abs=1e-6)
    assert [test["dev"][key] for key in counts] == [31, 495, 28, 451]
    assert [test[key] for key in counts] == [27, 479, 29, 473]


@pytest.mark.parametrize(
    "text",
    [
        BOB,
        "Results;;;;\r\n\r\n"
        + BOB.replace(",", ";").replace(".", ",").replace("True", "WAHR").replace("nan", ""),
        BOB.upper().replace(",", "\t") + "\n\n",
        "Score,Label\n0.75,Live\n-0.5,fake\nNA,attack",
        BOB.replace("-0.5", "\N{MINUS SIGN}0.5"),
        "1 0.75\n-1 -0.5\n-1 nan\n",
        "is_spoof score\n0 0.75\n1 -0.5\n1 nan",
        "prob,is_attack\n0.75,0\n-0.5,1\nnan,1",
        "  1   0.75 \n\n -1  -0.5\n# end\n -1  nan",
        'label, score, note\nlive, "0.75", "a, b"\n,,\n'
        "# checked\nfake,-0.5\nlabel,score,note\nfake,,,,",
        "# dev set\n0.75\t1\r\n\r\n-5e-1\t0\r\nNaN\t0",
        "0.75,1\n-0.5,0\nnan,0",
        "1;0,75\n-1;-0,5\n-1;nan",
        "1.000e+00 7.5e-01\n-1.000e+00 -5.0e-01\n-1.000e+00 nan",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_scores_any_layout_and_encoding_gives_same_scores(tmp_path, text, encoding):
    scores = read_scores(write_score_file(tmp_path, text, encoding))
    np.testing.assert_array_equal(scores.score, [0.75, -0.5, np.nan])
    assert scores.is_live.tolist() == [True, False, False]


def test_read_scores_video_key_column_averages_rows(tmp_path):
    text = "video_key,is_live,score\na,1,0.5\nb,0,0.1\na,1,1.0\na,1,nan\nc,0,nan"
    np.testing.assert_array_equal(
        read_scores(write_score_file(tmp_path, text)).score, [0.75, 0.1, np.nan]
    )


def test_write_scores_formulas_are_escaped_and_round_trip(tmp_path):
    text = {"attack_type": ["", "=1+1"], "subject": ["'@x", "-1"], "key": ['a,"b"\nc', "活"]}
    write_scores(
        tmp_path / "s.csv", Scores.from_columns([1 - 2**-52, -1 / 3], [True, False], **text)
    )
    assert (
        (tmp_path / "s.csv").read_text().endswith("'-1,活,False,'=1+1,-0.3333333333333333,live\n")
    )
    loaded = read_scores(tmp_path / "s.csv")
    assert loaded.score.tolist() == [1 - 2**-52, -1 / 3]
    assert {name: getattr(loaded, name).tolist() for name in text} == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no scores"),
        (BOB.splitlines()[0], "has no scores"),
        ("1 0.5\n1 0.7", "need both classes"),
        ("1 0.5\n\n-1 0.2 x", "line 3: expected a label and a score"),
        ("1 0.5\n-1 0.2x\n-1 0.1", "line 2: the score '0.2x' is not a number"),
        ("l 0.5\n-1 0.2\n1 0.7", "line 1: the label 'l'"),
        ("1 0.5\n2 0.2\n-1 0.1", "line 2: the label '2'"),
        (BOB.replace("-0.5", "inf"), "line 3: the score is infinite"),
        (BOB.replace(",-0.5", ""), "line 3: expected 5 values, got 4"),
        ("label,score\n1,0.5\n0,0.2", "could mean live or spoof"),
        ("1 0\n0 1", "either column could be the label"),
        ("label spoof_score\n1 0.2\n0 0.7", "higher must mean live"),
        ("is_live,score,higher_score_means\n1,0.2,spoof", "line 2: a higher score must mean live"),
        ("video_key,is_live,attack_type,score\na,0,x,0.5\na,0,y,0.5", "two attack types"),
        ("video_key,is_live,score\na,1,0.5\na,0,0.5", "line 3: video 'a' has both"),
    ],
)
def test_metrics_invalid_file_names_cause(cli, tmp_path, text, message):
    assert message in cli("metrics", write_score_file(tmp_path, text), fails=True)


def test_metrics_reversed_labels_warn_outside_json(cli, tmp_path):
    result = cli(
        "metrics",
        write_score_file(tmp_path, "-1 0.9\n-1 0.8\n1 0.1\n1 0.2"),
        "--json",
        "--intervals",
    )
    assert json.loads(result.out)["auc"] == 0 and "polarity" in result.err


def test_metrics_command_imports_no_torch(tmp_path):
    script = (
        "import sys, mmsafas.cli as c; c.main(); assert not {'torch', 'pandas'} & {*sys.modules}"
    )
    assert "pass --dev" in run(
        sys.executable, "-c", script, "metrics", write_score_file(tmp_path, BOB)
    )


def test_read_scores_spelling_variants_give_one_attack_type(tmp_path):
    text = "is_live,attack_type,score\n0,Écran,0.1\n0,e\u0301cran,0.2\n1,,0.9"
    assert list(read_scores(write_score_file(tmp_path, text)).group_attacks_by_type()) == ["Écran"]


def test_read_scores_ambiguous_columns_follow_header(tmp_path):
    scores = read_scores(write_score_file(tmp_path, "score label\n1 0\n0 1\n1 1"))
    assert (scores.score.tolist(), scores.is_live.tolist()) == ([1, 0, 1], [False, True, True])


def test_write_scores_extra_columns_keep_bob_columns_and_polarity(cli, tmp_path):
    path, extra_columns = tmp_path / "s.csv", {"Score": np.array(["x", "y"])}
    write_scores(path, Scores.from_columns([0.9, 0.2], [True, False]), extra_columns)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [
        (row["is_bonafide"], float(row["score"]), row["higher_score_means"]) for row in rows
    ] == [
        ("True", 0.9, "live"),
        ("False", 0.2, "live"),
    ]
    assert "higher score is more live" in json.loads(cli("metrics", path, "--json").out)["polarity"]


def test_metrics_failures_are_counted_by_type_and_in_bpcer(cli, tmp_path):
    output = cli("metrics", write_score_file(tmp_path, BOB + "3,c,True,,nan\n")).out
    assert "1 live, 1 attacks (print 1)" in output and "failures counted   50.00%  1/2" in output
