"""Text formatting of evaluation results, for the terminal and the report."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from mmsafas.evaluation.intervals import INTERVAL_METRICS

GROUP_NAMING_HINT = (
    "a video counts as one; images count as one in all, unless a list's `recording` or `subject` "
    "column or their directories tell them apart"
)


def describe_bound(result: Mapping[str, Any], rate: str) -> str:
    """Describe the upper bound on ``rate`` in a result of ``calibrate``."""
    if (bound := result[f"{rate}_upper_bound"]) is None:
        return "no error bound for new recordings, as the samples may all be from one"
    return f"at most {bound:.2%} on new {result['bounds_over']}, with 95% confidence"


def list_missing_intervals(result: Mapping[str, Any]) -> list[str]:
    """Return the names of the metrics and comparisons in ``result`` that have no interval."""
    expected = INTERVAL_METRICS if "intervals" in result else ()
    names = [m.upper() for m in expected if result[m] is not None and m not in result["intervals"]]
    if "comparison" in result and result["comparison"]["hter"]["interval"] is None:
        names.append("the comparison")
    return names


def describe_failures(result: Mapping[str, Any]) -> str:
    """Format the failures to acquire, as in ``1 live, 3 attacks (print 2, replay 1)``."""
    by_type = ", ".join(f"{name} {n}" for name, n in result.get("failed_by_type", {}).items())
    counts = f"{result['failed_live']} live, {result['failed_attacks']} attacks"
    return f"{counts} ({by_type})" if by_type else counts


def get_reversed_scores_warning(result: Mapping[str, Any]) -> str | None:
    """Return a warning if the AUC of ``result`` is under 0.5, otherwise None."""
    if result.get("auc") is None or result["auc"] >= 0.5:
        return None
    return "the AUC is under 0.5; check the labels and the polarity, since higher must mean live"


def format_metrics(result: Mapping[str, Any]) -> str:
    """Format each metric of ``result`` that is not None as a line, with its interval if any."""

    def add_line(title: str, value: float | None, key: str = "", note: str = "") -> None:
        interval = (result.get("intervals") or {}).get(key)
        bounds = "  [{:.2%}, {:.2%}]".format(*interval) if interval else ""
        if value is not None:
            lines.append(f"{title:<24}{value:8.2%}{bounds}  {note}".rstrip())

    live, attacks = result["num_live"], result["num_attacks"]
    rejects, failed_live = result["false_rejects"], result["failed_live"]
    lines = [f"{live} live, {attacks} attacks; failed to acquire: {describe_failures(result)}"]
    for key in ("auc", "eer"):
        add_line(key.upper(), result[key], key)
    for limit, value in result["bpcer_at_apcer"].items():
        add_line(f"BPCER@APCER={float(limit):.0%}", value)
    for limit, value in result["apcer_at_bpcer"].items():
        add_line(f"APCER@BPCER={float(limit):.0%}", value)
    for limit, value in result["tpr_at_fpr"].items():
        add_line(f"TPR@FPR={float(limit):.1%}", value)
    threshold, source = result["threshold"], result["threshold_source"]
    lines.append(f"\nAccepting scores from {threshold:.6g} up ({source})")
    for key in ("hter", "acer"):
        add_line(key.upper(), result[key], key)
    add_line("BPCER", result["bpcer"], "bpcer", f"{rejects}/{live}")
    counts = f"{rejects + failed_live}/{live + failed_live}"
    add_line("BPCER, failures counted", result["bpcer_with_failures"], note=counts)
    add_line("False accepts, pooled", result["far"], note=f"{result['false_accepts']}/{attacks}")
    add_line("APCER, worst type", result["apcer"], "apcer")
    for attack_type, value in result["apcer_by_type"].items():
        add_line(f"  {attack_type}", value)
    if result["auc"] is None:
        unknown = "BPCER is unknown: no live sample" if attacks else "APCER is unknown: no attack"
        lines.append(f"{unknown} was scored")
    else:
        lines.append("\nIn the SA-FAS authors' forms (threshold selected on these scores)")
        add_line("HTER", result["paper_hter"])
        add_line("TPR95", result["paper_tpr95"])
    return "\n".join(lines)


def format_groups(column: str, groups: Mapping[str, Mapping[str, Any]]) -> str:
    """Format a table of the metrics for each value of ``column``."""

    def format_percent(value: float | None) -> str:
        return "-" if value is None else f"{value:.2%}"

    def format_values(metrics: Mapping[str, Any]) -> list[object]:
        failed = metrics["failed_live"] + metrics["failed_attacks"]
        rates = [format_percent(metrics[key]) for key in ("auc", "apcer", "bpcer", "hter")]
        interval = " to ".join(map(format_percent, metrics["intervals"].get("hter", [None])))
        return [metrics["num_live"], metrics["num_attacks"], failed, *rates, f"  {interval}"]

    header = ["live", "attacks", "failed", "AUC", "APCER", "BPCER", "HTER", "  95% interval"]
    rows: list[tuple[str, list[Any]]] = [(column, header)]
    rows += [(name or "(blank)", format_values(metrics)) for name, metrics in groups.items()]
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:<{width}}" + "".join(f"{c:>9}" for c in row) for name, row in rows)


def format_comparison(comparison: Mapping[str, Any]) -> str:
    """Format the result of ``compare_scores``, extended by the names ``a`` and ``b``."""
    lines = [f"{comparison['a']} minus {comparison['b']}, on the same samples"]
    for metric in ("hter", "auc"):
        value, bounds, better = itemgetter("difference", "interval", "better")(comparison[metric])
        conclusion = f"{comparison[better]} is better" if better else "no clear winner"
        interval = "[{:+.2%}, {:+.2%}]".format(*bounds) if bounds else "no interval"
        lines.append(f"{metric.upper():<24}{value:+8.2%}  {interval}  {conclusion}")
    return "\n".join(lines)
