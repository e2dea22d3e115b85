"""Builds the tables: the ranking, the source-validated metrics, and the paper's Tables 1 to 3."""

import hashlib
import json
from collections.abc import Sequence
from itertools import starmap
from statistics import fmean, stdev
from typing import Any, NamedTuple

from mmsafas.evaluation.metrics import compute_bpcer_with_failures
from mmsafas.evaluation.selection import RULES
from mmsafas.evaluation.summary import describe_failures
from mmsafas.report.ranking import RANKING_RULE, Ranking, rank_methods
from mmsafas.sweep.grid import SelectedRun
from mmsafas.sweep.runs import Run, group_runs_by

SIMULATED = "Simulated data: these metrics are no evidence of real accuracy."
TITLES = {
    "ranking": "Ranking: mean over protocols, selected on the sources",
    "protocols": "Protocols and data",
    "honest": "Each protocol, selected on the sources",
    "table1": "Table 1: best epoch, with epoch and threshold selected on the target",
    "table2": "Table 2: at convergence, with the threshold selected on the target",
    "table3": "Table 3: mean over protocols, with last-10 and oracle selected on the target",
    "acer": "Errors by type, selected on the sources",
    "settings": "Settings selected from the grid",
}
MEAN, DEVIATION = "mean", "deviation"
_GAP_COLUMN = "HTER above the first [95% interval]"
_GAP_NOTE = (
    "Each gap is the difference of two means, and its interval is paired over the same subjects "
    "and seeds. A method is marked best only if every interval lies above 0."
)
_DEFINITIONS = {
    "hter": "HTER is the mean of the fractions of attacks accepted and of live samples rejected; "
    "lower is better.",
    "auc": "AUC is the probability that a live sample outscores an attack; higher is better.",
    "tpr95": "TPR95 is the fraction of live samples accepted when about 5% of attacks are.",
    "apcer": "APCER is the fraction of attacks accepted, of the worst type.",
    "bpcer": "BPCER is the fraction of live samples rejected.",
    "acer": "ACER is the mean of the two.",
}


class Cell(NamedTuple):
    """A metric in percent for each seed.

    Attributes:
        values: None for an unfinished seed. There is then no mean, since it would be biased.
        is_applicable: False if a run has no result under the column's rule.
    """

    values: list[Any]
    is_applicable: bool = True

    @property
    def finished_count(self) -> int:
        return len(self.values) - self.values.count(None)

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values and None not in self.values else None

    @property
    def deviation(self) -> float | None:
        return stdev(self.values) if self.mean is not None and len(self.values) > 1 else None

    def __str__(self) -> str:
        if not self.is_applicable:
            return "n/a"
        if self.mean is None:
            return f"missing ({self.finished_count}/{len(self.values)})"
        return f"{self.mean:.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


class Column(NamedTuple):
    """The selection rule, protocol and metric of a column."""

    rule: str
    protocol: str  # or MEAN or DEVIATION, over all protocols
    metric: str


type Columns = dict[str, Column]


class ResultTable(NamedTuple):
    """A row of cells for each method. ``name`` is a key of ``TITLES``."""

    name: str
    caption: str
    columns: Columns
    rows: dict[str, list[Cell]]
    simulated: bool
    ranking: Ranking | None = None

    @property
    def lines(self) -> list[list[str]]:
        lines = [["method", "seeds", *self.columns]]
        for method, cells in self.rows.items():
            lines.append([method, str(len(cells[0].values)), *map(str, cells)])
        if self.ranking and (len(self.rows) > 1 or self.ranking.unranked):
            remarks = [describe_rank(self.ranking, method) for method in self.rows]
            for line, remark in zip(lines, [_GAP_COLUMN, *remarks], strict=True):
                line.append(remark)
        return lines


class TextTable(NamedTuple):
    """A header and rows of text. ``name`` is a key of ``TITLES``."""

    name: str
    caption: str
    lines: list[list[str]]


type Table = ResultTable | TextTable


def make_tables(selections: Sequence[SelectedRun], has_grid: bool) -> list[Table]:
    """Return all tables of a group, in the order of the page."""
    runs = [run for selection in selections for run in selection.run.split_by_target()]
    ranking, *results = make_result_tables(runs, rank_methods(runs))
    settings = [make_settings_table(selections)] if has_grid else []
    return [ranking, make_protocols_table(runs), *results, *settings]


def make_settings_table(selections: Sequence[SelectedRun]) -> TextTable:
    """Return a table of the grid setting that was selected for each run."""
    lines = [["method", "protocol", "seed", "setting", "held-out EER"]]
    for run, tie_count in selections:
        setting = run.setting + (f" (tied with {tie_count} more)" if tie_count else "")
        eer = f"{100 * run.metrics['val']['eer']:.2f}" if run.metrics.get("val") else ""
        setting = (setting or "as in the config") if run.metrics else "missing"
        lines.append([run.method, run.protocol, str(run.seed), setting, eer])
    caption = (
        "Every other table shows these runs. Each is the grid's setting with the lowest EER, and "
        "then the highest AUC, on data held out of the sources; in a tie, the first. The target "
        "is not used. EER is the error rate, in percent, where both types of error are equal."
    )
    return TextTable("settings", caption, lines)


def make_protocols_table(runs: Sequence[Run]) -> TextTable:
    """Return a table of each protocol's domains, video counts and data digest."""
    lines = [["protocol", "sources", "target", "live", "attacks", "data"]]
    for protocol, metrics in {run.protocol: run.metrics for run in runs if run.metrics}.items():
        digests = (metrics.get("data") or {}).get("domains", {})
        content = json.dumps(digests, sort_keys=True).encode()
        digest = hashlib.sha256(content).hexdigest()[:8] if digests else "not recorded"
        counts = str(metrics["num_live"]), str(metrics["num_attacks"])
        lines.append([protocol, ", ".join(metrics["sources"]), metrics["target"], *counts, digest])
    caption = (
        "Each protocol trains on its sources and tests on its target, whose scored videos are "
        "counted here. The last column is a digest of the manifests and images of those domains."
    )
    return TextTable("protocols", caption, lines)


def make_result_tables(runs: Sequence[Run], ranking: Ranking) -> list[ResultTable]:
    """Return the ranking's table, and then the others."""
    protocols = list(dict.fromkeys(run.protocol for run in runs))
    methods = list(dict.fromkeys(run.method for run in runs))
    metrics_by_run = {(run.method, run.protocol, run.seed): run.metrics for run in runs}
    simulated = any(run.metrics.get("simulated") for run in runs)

    def make_cell(method: str, column: Column) -> Cell:
        included = protocols if column.protocol in (MEAN, DEVIATION) else [column.protocol]
        values, is_applicable = list[float | None](), True
        for seed in sorted({run.seed for run in runs if run.method == method}):
            results = [m for name in included if (m := metrics_by_run.get((method, name, seed)))]
            is_applicable &= all(column.rule in metrics["rules"] for metrics in results)
            # The other metrics of source-val are at the top level of metrics.json.
            rates = [(m | m["rules"][column.rule])[column.metric] for m in results if is_applicable]
            combine = stdev if column.protocol == DEVIATION else fmean
            values.append(100 * combine(rates) if len(rates) == len(included) else None)
        return Cell(values, is_applicable)

    def make_table(name: str, columns: Columns) -> ResultTable:
        rules = dict.fromkeys(column.rule for column in columns.values())
        terms = dict.fromkeys(_DEFINITIONS[column.metric] for column in columns.values())
        definitions = [*(f"Rule {rule}: {RULES[rule]}." for rule in rules), *terms]
        notes = _list_notes(runs, "last-10" in rules) + [SIMULATED] * simulated
        rows = {m: [make_cell(m, column) for column in columns.values()] for m in methods}
        if not all(cell.is_applicable for cells in rows.values() for cell in cells):
            notes.insert(1, "n/a: the run held no data out of its sources.")
        return ResultTable(name, " ".join(definitions + notes), columns, rows, simulated)

    def make_columns(rule: str, *metrics: str, names: Sequence[str] = protocols) -> Columns:
        return {f"{name} {m.upper()}": Column(rule, name, m) for name in names for m in metrics}

    paper_metrics, summaries = ("hter", "auc", "tpr95"), [MEAN, DEVIATION] * (len(protocols) > 1)
    columns = {
        "ranking": make_columns(RANKING_RULE, "hter", "auc", names=[MEAN]),
        "honest": make_columns(RANKING_RULE, "hter", "auc", names=protocols + summaries[:1]),
        "table1": make_columns("oracle", "hter", "auc"),
        "table2": make_columns("last-10", *paper_metrics),
        "table3": {f"{r} {m.upper()}": Column(r, MEAN, m) for r in RULES for m in paper_metrics},
        "acer": make_columns(RANKING_RULE, "apcer", "bpcer", "acer", names=protocols + summaries),
    }
    ranking_table, *tables = starmap(make_table, columns.items())
    return [_apply_ranking(ranking_table, ranking), *tables]


def describe_rank(ranking: Ranking, method: str) -> str:
    """Return the gap of ``method`` to the first method, or the reason that it has none."""
    if reason := ranking.unranked.get(method):
        return f"not ranked: {reason}"
    if not (gap := ranking.gaps.get(method)):
        return "best" if method == ranking.winner else "lowest, but no clear winner"
    if gap.low is None or gap.high is None:
        return f"{100 * gap.value:+.2f} (no interval)"
    return f"{100 * gap.value:+.2f} [{100 * gap.low:+.2f}, {100 * gap.high:+.2f}]"


def _apply_ranking(table: ResultTable, ranking: Ranking) -> ResultTable:
    rows = {method: table.rows[method] for method in [*ranking.order, *table.rows]}
    notes = dict.fromkeys([_GAP_NOTE] * bool(ranking.gaps) + ranking.notes)
    return table._replace(rows=rows, ranking=ranking, caption=" ".join([*notes, table.caption]))


def _list_notes(runs: Sequence[Run], has_last_ten: bool) -> list[str]:
    """Return the sentences of a caption on units, short runs and failures to acquire."""
    notes = ["Percent; mean ± sample deviation over seeds."]
    results = [run.metrics for run in runs if run.metrics]
    count = min((len(metrics["rules"]["last-10"]["epochs"]) for metrics in results), default=10)
    if has_last_ten and count < 10:
        notes.append(f"Some runs had only {count} of 10 evaluations; last-10 takes all there are.")
    notes += dict.fromkeys(
        f"Failed to acquire in {m['target']}, and so in no rate: {describe_failures(m)}."
        for m in results
        if m.get("failed_live") or m.get("failed_attacks")
    )
    affected = [run for run in runs if run.metrics.get("failed_live")]
    for target, target_runs in group_runs_by(affected, lambda run: run.metrics["target"]).items():
        rates = ", ".join(
            f"{method} {100 * fmean(compute_bpcer_with_failures(r.metrics) for r in seeds):.2f}"
            for method, seeds in group_runs_by(target_runs, lambda run: run.method).items()
        )
        notes.append(f"BPCER on {target} with failed live videos counted: {rates}.")
    return notes
