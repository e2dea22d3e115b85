import csv

from mmsafas.evaluation.selection import RULES
from mmsafas.report.ranking import Ranking
from mmsafas.report.table_formats import format_as_csv, format_as_latex, format_as_markdown
from mmsafas.report.tables import make_result_tables
from mmsafas.sweep.runs import Run

MARKUP_NAME = "=<b>$x_1$ & 50%|"


def make_tables(runs):
    return make_result_tables(runs, Ranking())[1:]


def make_run(method, protocol, seed, hter):
    rules = {rule: {"hter": hter, "auc": 0.9, "tpr95": 0.5, "epochs": [1]} for rule in RULES}
    rates = dict.fromkeys(("apcer", "bpcer", "acer"), hter)
    metrics = {"rules": rules, "target": protocol, "simulated": True, **rates}
    return Run(method, protocol, seed, None, metrics if hter else {})


def test_result_tables_missing_run_gives_no_mean():
    hters = {
        ("a", "P"): [0.1, 0.2],
        ("a", "Q"): [0.3, 0.6],
        ("b", "P"): [0.1, 0.1],
        ("b", "Q"): [0.1, None],
    }
    honest, _, _, means, _ = make_tables(
        [make_run(*key, seed, h) for key, hs in hters.items() for seed, h in enumerate(hs)]
    )
    assert [line[2::2] for line in honest.lines[1:]] == [
        ["15.00 ± 7.07", "45.00 ± 21.21", "30.00 ± 14.14"],
        ["10.00 ± 0.00", "missing (1/2)", "missing (1/2)"],
    ]
    assert [line[2] for line in means.lines[1:]] == ["30.00 ± 14.14", "missing (1/2)"]
    assert "only 1 of 10 evaluations" in means.caption
    assert "Rule source-val" in honest.caption and "Simulated" in honest.caption


def test_table_formats_markup_in_names_stays_text():
    table = make_tables([make_run(MARKUP_NAME, MARKUP_NAME, 0, 0.1)])[0]
    assert r"=\textless{}b\textgreater{}\$x\_1\$ \& 50\%\textbar{} & 1 & 10.00" in format_as_latex(
        table, "tab:a"
    )
    assert r"| =\<b\>\$x_1\$ \& 50%\| | 1 | 10.00 |" in format_as_markdown(table)
    assert list(csv.reader(format_as_csv(table).splitlines()))[1][:5] == [
        f"'{MARKUP_NAME}",
        "source-val",
        f"'{MARKUP_NAME}",
        "hter",
        "10.0",
    ]


def test_latex_caption_omits_table_number():
    table = make_tables([make_run("a", "b", 0, 0.1)])[2]
    assert r"\caption{At convergence, with" in format_as_latex(table, "tab:a")


def test_caption_failures_to_acquire_are_listed_with_bpcer():
    run = make_run("a", "P", 0, 0.1)
    run.metrics.update(failed_live=1, num_live=3, false_rejects=1)
    run.metrics.update(failed_attacks=2, failed_by_type={"print": 2})
    caption = make_tables([run])[0].caption
    assert "1 live, 2 attacks (print 2)" in caption and "counted: a 50.00" in caption
