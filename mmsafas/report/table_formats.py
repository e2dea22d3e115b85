"""Formats a table as Markdown, CSV and LaTeX, and escapes the user-provided names in it."""

import re

from mmsafas.formats.csv_files import format_csv
from mmsafas.report.tables import TITLES, Table, TextTable, describe_rank


def format_as_markdown(table: Table) -> str:
    """Return ``table`` with its title and caption."""

    def escape_text(cell: str) -> str:
        # An underscore inside a word starts no emphasis, so names like OCI_M stay readable.
        pattern = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(pattern, r"\\\g<0>", " ".join(cell.split()))

    header, *body = (f"| {' | '.join(map(escape_text, line))} |" for line in table.lines)
    rule = "|---|" + "--:|" * (len(table.lines[0]) - 1)
    return "\n".join(
        [f"### {TITLES[table.name]}\n", header, rule, *body, f"\n{escape_text(table.caption)}\n"]
    )


def format_as_csv(table: Table) -> str:
    """Return ``table`` with one row for each metric, and unformatted numbers."""
    if isinstance(table, TextTable):
        return format_csv(table.lines[0], table.lines[1:])
    header = ["method", "rule", "protocol", "metric", "mean", "deviation", "finished", "seeds"]
    header += ["simulated", *(["gap", "gap_low", "gap_high", "remark"] if table.ranking else [])]
    rows = []
    for method, cells in table.rows.items():
        for column, cell in zip(table.columns.values(), cells, strict=True):
            row: list[object] = [method, column.rule, column.protocol, column.metric]
            row += [cell.mean, cell.deviation, cell.finished_count, len(cell.values)]
            row.append(table.simulated)
            if ranking := table.ranking:
                gap = ranking.gaps.get(method) if column.metric == "hter" else None
                row += [None if value is None else 100 * value for value in gap or [None] * 3]
                row.append("" if method in ranking.gaps else describe_rank(ranking, method))
            rows.append(row)
    return format_csv(header, rows)


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ these would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "\n": " "}
)


def format_as_latex(table: Table, label: str) -> str:
    """Return a ``table*`` environment, which needs the packages booktabs and graphicx."""
    header, *body = (" & ".join(c.translate(_LATEX) for c in line) + r" \\" for line in table.lines)
    title = re.sub(r"^Table \d: ", "", TITLES[table.name])  # LaTeX gives the number
    caption = f"{title[0].upper()}{title[1:]}. {table.caption}".translate(_LATEX)
    shrink_to_fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
    start = rf"\centering{shrink_to_fit}{{\begin{{tabular}}{{l{'r' * (len(table.lines[0]) - 1)}}}"
    inner = [start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"]
    head = [r"\begin{table*}", rf"\caption{{{caption}}}", rf"\label{{{label}}}"]
    return "\n".join([*head, *inner, "\\end{table*}\n"])
