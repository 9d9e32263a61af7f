"""The tables and the plot of `throughput.py`."""

from operator import itemgetter
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from common import TITLES, report

_PAIRS = [
    ("fast", "Faust + Stanza + PyG"),
    ("fast", "spaCy + PyG"),
    ("fast:size=small", "spaCy + PyG"),
    ("fast", "MiniLM"),
    ("fast:edges=chain", "MiniLM"),
    ("accurate", "DistilBERT"),
    ("accurate:depth=8", "DistilBERT"),
    ("fast", "DistilBERT"),
    ("linear", "SVM"),
    ("linear", "fastText"),
    ("cascade:encoder=no", "SVM"),
    ("cascade:encoder=no", "MiniLM"),
    ("cascade:percent=15,encoder=no", "MiniLM"),
    ("cascade:encoder=no", "model2vec"),
    ("balanced", "DistilBERT"),
]
_OURS, _PEER = "#0b6bcb", "#606060"


def _in_order(measured: list[dict], field: str) -> list[str]:
    return list(dict.fromkeys(each[field] for each in measured))


def _slowest(rounds: list[dict]) -> dict[tuple[str, str], dict]:
    """Each contender's slowest round on each set, so that having several is no advantage."""
    found = {}
    for each in rounds:
        key = each["contender"], each["data"]
        found[key] = min(found.get(key, each), each, key=itemgetter("speed"))
    return found


def _ratio(rounds: list[dict], ours: str, peer: str) -> float:
    """The median over the peer's rounds, each against the slower of ours just before and just after it.

    A shared host can lose half its speed between two rounds, so a ratio of medians could be twice too kind.
    """
    ratios = []
    for place, theirs in enumerate(rounds):
        if theirs["contender"] == peer:
            before, after = (
                [each["speed"] for each in side if each["contender"] == ours]
                for side in (rounds[:place], rounds[place:])
            )
            ratios.append(min(before[-1:] + after[:1]) / theirs["speed"])
    return median(ratios)


def report_tables(rounds: list[dict]) -> None:
    """`rounds` are in the order in which they ran."""
    found = _slowest(rounds)
    for (contender, name), each in found.items():
        report(
            "throughput",
            f"`{contender}`" if each["ours"] else contender,
            {TITLES[name]: float(each["speed"])},
        )
        for peer in (peer for ours, peer in _PAIRS if ours == contender and (peer, name) in found):
            ratio = _ratio([own for own in rounds if own["data"] == name], contender, peer)
            report("ratios", f"`{contender}` to {peer}", {TITLES[name]: f"{ratio:.3g}×"})


def draw(rounds: list[dict], path: Path) -> None:
    measured = list(_slowest(rounds).values())
    names = _in_order(measured, "data")
    speeds = [each["speed"] for each in measured if each["accuracy"]]
    rows = -(-len(names) // 2)
    figure = Figure(figsize=(11, 3.8 * rows), dpi=110, layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, 2, place, xscale="log", title=TITLES[name])
        # A recipe's variants would crowd it.
        scored = {
            each["contender"].partition(":")[0]: each
            for each in reversed(measured)
            if each["data"] == name and each["accuracy"]
        }
        for title, each in scored.items():
            point, colour = (each["speed"], 100 * each["accuracy"]), _OURS if each["ours"] else _PEER
            axes.plot(*point, "o", color=colour, markerfacecolor=colour if each["ours"] else "white")
            # Ours lie above the peers, so their names keep apart. With no encoder, `balanced` lies on `fast`.
            offset = 0, 7 if each["ours"] and title != "balanced" else -14
            axes.annotate(
                title, point, offset, textcoords="offset points", color=colour, ha="center", fontsize=9
            )
        axes.set(xlabel="documents a CPU second", ylabel="accuracy, %")
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.margins(0.12)
        axes.set_xlim(min(speeds) / 2, max(speeds) * 2)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    figure.savefig(path)
