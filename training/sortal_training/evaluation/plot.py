from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from sortal_training.evaluation.table import Row

_BEST, _OTHER = "#0b6bcb", "#707070"


def plot(rows: Sequence[Row], path: Path) -> None:
    """Accuracy against speed, with a line through the best trade-offs."""
    figure = Figure(figsize=(7.5, 4.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    best = []
    for row in rows:
        if row.score is None or row.interval is None or row.documents_per_second is None:
            continue
        point = row.documents_per_second, row.score
        colour = _BEST if row.best_trade_off else _OTHER
        axes.vlines(point[0], *row.interval, color=colour, alpha=0.45)
        axes.plot(*point, "o", color=colour, markerfacecolor=colour if row.best_trade_off else "white")
        axes.annotate(row.recipe, point, xytext=(6, 5), textcoords="offset points", color=colour)
        if row.best_trade_off:
            best.append(point)
    axes.plot(*zip(*sorted(best), strict=True), "o--", color=_BEST, linewidth=1, label="best trade-offs")
    measure = "micro F1" if any(row.micro_f1 is not None for row in rows) else "accuracy"
    axes.set(
        xscale="log", xlabel="documents a second on one core", ylabel=f"{measure}, with its 95% interval"
    )
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    low, high = axes.get_xlim()
    axes.set_xlim(low / 4, high * 4)  # room for names, and always a labelled power of ten
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(frameon=False)
    figure.savefig(path)
