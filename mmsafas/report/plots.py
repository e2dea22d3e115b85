"""Renders each plot as a data URI for the page, and as a PDF."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from mmsafas.evaluation.metrics import Curve
from mmsafas.formats import work_directory
from mmsafas.formats.scores import Scores
from mmsafas.media.encoding import to_data_uri
from mmsafas.report.file_names import make_slug
from mmsafas.sweep.runs import Run, group_runs_by
from mmsafas.utils.processes import count_usable_cores, map_in_parallel

PLOTS_DIRECTORY = "plots"
LIVE_COLOR, ATTACK_COLOR = "#0072b2", "#d55e00"
EMBEDDED_CLIPS_PER_DOMAIN = 150
_PLOTS_PER_WORKER = 24  # fewer plots take less time than starting a process
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
}

#: Each entry's label and artist.
type Legend = dict[str, Any]
type Colors = Mapping[str, Any]
#: ``()``, ``(protocol,)`` or ``(protocol, method)``.
type PlotKey = tuple[str, ...]
#: The key, the description, the PDF's URL and the drawing function.
type _PlotTask = tuple[PlotKey, str, str, Callable[[Axes], Legend]]


class Plot(NamedTuple):
    """A rendered plot, as the page shows it."""

    image_uri: str
    pdf_url: str
    description: str


def write_plots(
    directory: Path, runs: Sequence[Run], detailed_runs: Sequence[Run]
) -> tuple[dict[PlotKey, list[Plot]], list[str]]:
    """Write the PDFs below ``directory``: of all ``runs``, of each protocol, and of single runs.

    Each plot is a separate image, so that the plots stack on a narrow screen.

    Returns:
        The plots of each key, and a warning for each plot that is left out.
    """
    colors, tasks, warnings = _assign_colors([run.method for run in runs]), [], []

    def add_task(key: PlotKey, name: str, description: str, draw: Any, *arguments: Any) -> None:
        url = "/".join([PLOTS_DIRECTORY, *map(make_slug, key), f"{name}.pdf"])
        tasks.append((key, description, url, partial(draw, *arguments)))

    for key, label in (("s_sep", "S_sep"), ("s_align", "S_align")) if runs else ():
        add_task((), key, f"Target AUC against {label}", draw_diagnostic, runs, colors, key, label)
    for protocol, protocol_runs in group_runs_by(runs, lambda run: run.protocol).items():
        arguments = protocol_runs, colors
        add_task((protocol,), "roc", "ROC curves", draw_roc, *arguments)
        add_task((protocol,), "det", "DET curves", draw_det, *arguments)
        add_task((protocol,), "epochs", "AUC and HTER by epoch", draw_history, *arguments)
    for run in detailed_runs:
        run_key, threshold = (run.protocol, run.method), run.metrics["threshold"]
        if run.scores is not None:
            add_task(run_key, "scores", "Target scores", draw_histogram, run.scores, threshold)
        path = work_directory.get_features_path(run.work_dir, run.metrics["epoch"])
        if features := _read_features(path):
            targets = run.metrics["target"].split(", ")
            add_task(run_key, "features", "Feature embedding", draw_embedding, *features, targets)
        else:
            warnings.append(f"{path} is missing or corrupt, so its plot is left out")
    worker_count = min(count_usable_cores(), 1 + len(tasks) // _PLOTS_PER_WORKER)
    image_uris = dict(map_in_parallel(partial(_render_plot, directory), tasks, worker_count))
    plots: dict[PlotKey, list[Plot]] = {}
    for plot_key, description, url, _ in tasks:
        plots.setdefault(plot_key, []).append(Plot(image_uris[url], url, description))
    return plots, warnings


def _render_plot(directory: Path, task: _PlotTask) -> tuple[str, str]:
    """Write the PDF of ``task``, and return its URL with the data URI of a PNG."""
    _, _, url, draw = task
    (directory / url).parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(3.6, 3.0))
        _add_legend(axes := figure.subplots(), draw(axes))
        bounds = figure.get_tightbbox().padded(0.1)  # once, since "tight" draws each file twice
        figure.savefig(png := io.BytesIO(), format="png", dpi=160, bbox_inches=bounds)
        figure.savefig(directory / url, bbox_inches=bounds, metadata={"CreationDate": None})
    return url, to_data_uri(png.getvalue(), "png")


def _add_legend(axes: Axes, legend: Legend) -> None:
    # A leading space keeps a name that starts with an underscore, which matplotlib would hide.
    if labels := [f" {label}" for label in legend]:
        column_count = 2 if max(map(len, labels)) < 24 else 1
        position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
        axes.legend(legend.values(), labels, ncols=column_count, **position)


def _assign_colors(names: Sequence[str]) -> Colors:
    names = list(dict.fromkeys(names))
    palette = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    return {name: palette(index % palette.N) for index, name in enumerate(names)}


def _get_line_style(run: Run, colors: Colors) -> dict[str, Any]:
    return {"color": colors[run.method], "alpha": 0.7, "lw": 1.1}


def _compute_probit(rates: Any) -> np.ndarray:
    return ndtri(np.clip(rates, 1e-4, 1 - 1e-4))


def _draw_curves(
    runs: Sequence[Run], colors: Colors, axes: Axes, to_coordinates: Callable[[Curve], Any]
) -> Legend:
    legend = {}
    for run in runs:
        if run.scores is not None:
            scores = run.scores[~np.isnan(run.scores.score)]
            x, y = to_coordinates(Curve.from_scores(scores.score, scores.is_live))
            (legend[run.method],) = axes.plot(x, y, **_get_line_style(run, colors))
    return legend


def draw_roc(runs: Sequence[Run], colors: Colors, axes: Axes) -> Legend:
    """Draw the ROC curve of each run."""
    axes.set(title="ROC", xlabel="attacks accepted (%)", ylabel="live accepted (%)")
    return _draw_curves(runs, colors, axes, lambda curve: (100 * curve.far, 100 - 100 * curve.frr))


def draw_det(runs: Sequence[Run], colors: Colors, axes: Axes) -> Legend:
    """Draw the DET curve of each run, on probit axes."""
    ticks, limits = np.array([0.1, 1, 5, 20, 50, 80]), _compute_probit([0.0005, 0.9])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(_compute_probit(ticks / 100), [f"{tick:g}" for tick in ticks])
    axes.set(title="DET", xlabel="attacks accepted (%)", ylabel="live rejected (%)")
    axes.set(xlim=limits, ylim=limits)
    return _draw_curves(runs, colors, axes, lambda curve: _compute_probit([curve.far, curve.frr]))


def draw_history(runs: Sequence[Run], colors: Colors, axes: Axes) -> Legend:
    """Draw the target's AUC and HTER by epoch, with a ring at the selected epoch."""
    legend: Legend = {}
    for run in runs:
        history, style = run.metrics["history"], _get_line_style(run, colors)
        for metric, dashes in (("auc", "-"), ("hter", ":")):
            x, y = [step["epoch"] for step in history], [100 * step[metric] for step in history]
            legend.setdefault(run.method, axes.plot(x, y, dashes, **style)[0])
            selected = run.metrics["epoch"], 100 * run.metrics[metric]
            axes.plot(*selected, "o", markerfacecolor="none", markersize=8, **style)
    axes.set(title="AUC (solid), HTER (dotted), selected (ring)", xlabel="epoch")
    axes.set(ylabel="on the target (%)")
    axes.locator_params(axis="x", integer=True)
    return legend


def draw_diagnostic(
    runs: Sequence[Run], colors: Colors, key: str, label: str, axes: Axes
) -> Legend:
    """Draw the SA-FAS paper's Figure 5: a point for each evaluation of each run."""
    legend = {}
    for method, color in colors.items():
        steps = [step for run in runs if run.method == method for step in run.metrics["history"]]
        x, y = [step.get(key, np.nan) for step in steps], [100 * step["auc"] for step in steps]
        legend[method] = axes.scatter(x, y, 9, color=color, alpha=0.6, linewidths=0)
    axes.set(xlabel=label, ylabel="AUC on the target (%)")
    return legend


def draw_histogram(scores: Scores, threshold: float, axes: Axes) -> Legend:
    """Draw the distributions of live and attack scores, and ``threshold``."""
    bins = np.linspace(0, 1, 41).tolist()
    attacks = np.concatenate(list(scores.group_attacks_by_type().values()))
    axes.hist(scores.get_live_scores(), bins, color=LIVE_COLOR, alpha=0.65, label="live")
    axes.hist(attacks, bins, color=ATTACK_COLOR, alpha=0.65, label="attack")
    axes.axvline(threshold, color="black", lw=1, ls="--", label="threshold")
    axes.set(title="Scores on the target", xlabel="probability of live", ylabel="videos")
    handles, labels = axes.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


def draw_embedding(
    features: np.ndarray, domains: np.ndarray, is_live: np.ndarray, targets: list[str], axes: Axes
) -> Legend:
    """Draw the SA-FAS paper's Figure 6, with t-SNE in place of UMAP."""
    from sklearn.manifold import TSNE

    perplexity = min(30, max(1, (len(features) - 1) / 3))
    tsne = TSNE(perplexity=perplexity, metric="cosine", init="random", max_iter=400, random_state=0)
    points, legend = tsne.fit_transform(features), {}
    for domain, color in _assign_colors(domains.tolist()).items():
        label = f"{domain} (target)" if domain in targets else domain
        for label_is_live, marker in ((False, "x"), (True, "o")):
            x, y = points[(domains == domain) & (is_live == label_is_live)].T
            legend[label] = axes.scatter(x, y, s=12, marker=marker, color=color, linewidths=0.8)
    axes.set(title="Features (t-SNE): live dots, attack crosses", xticks=[], yticks=[])
    return legend


def _read_features(path: Path) -> list[np.ndarray] | None:
    """Return the features, domains and labels to embed, or None if ``path`` cannot be read."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            arrays = [stored[key] for key in ("features", "domain", "is_live")]
    except OSError, ValueError, EOFError, KeyError, BadZipFile:
        return None
    domain_rows = (np.flatnonzero(arrays[1] == name) for name in np.unique(arrays[1]))
    rows = np.concatenate([rows[:EMBEDDED_CLIPS_PER_DOMAIN] for rows in domain_rows])
    return [array[rows] for array in arrays]
