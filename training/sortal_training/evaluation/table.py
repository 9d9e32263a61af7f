"""A comparison's table: one row for each recipe, over its seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev

from msgspec import Struct

from sortal_services.statistics import wilson_interval
from sortal_training.evaluation.runs import Run


class Row(Struct, kw_only=True):
    """The figures are means over the seeds, and None if no seed was run."""

    recipe: str
    seeds: int = 0
    not_run: str | None = None  # why a seed is missing
    count: int | None = None  # of test examples
    accuracy: float | None = None
    micro_f1: float | None = None  # only where a text may have several labels
    interval: tuple[float, float] | None = None  # of `score`: 95%, from the size of the test set
    seed_deviation: float | None = None
    macro_f1: float | None = None
    weighted_f1: float | None = None
    calibration_error: float | None = None
    automatic: float | None = None
    automatic_precision: float | None = None
    promised: bool | None = None
    documents_per_second: float | None = None
    serving_megabytes: float | None = None
    training_seconds: float | None = None
    training_megabytes: float | None = None
    best_trade_off: bool = False  # no other row is both as accurate and as fast

    @property
    def score(self) -> float | None:
        return self.accuracy if self.micro_f1 is None else self.micro_f1


def row_of(recipe: str, runs: Sequence[Run], not_run: str | None, multi_label: bool = False) -> Row:
    if not runs:
        return Row(recipe=recipe, not_run=not_run)
    scores = [run.evaluation for run in runs]
    main = [each.micro_f1 if multi_label else each.accuracy for each in scores]
    precisions = [each.automatic_precision for each in scores if each.automatic_precision is not None]
    return Row(
        recipe=recipe,
        seeds=len(runs),
        not_run=not_run,
        count=scores[0].count,
        accuracy=fmean(each.accuracy for each in scores),
        micro_f1=fmean(main) if multi_label else None,
        interval=wilson_interval(fmean(main), scores[0].count),
        seed_deviation=stdev(main) if len(runs) > 1 else None,
        macro_f1=fmean(each.macro_f1 for each in scores),
        weighted_f1=fmean(each.weighted_f1 for each in scores),
        calibration_error=fmean(each.calibration_error for each in scores),
        automatic=fmean(each.automatic for each in scores),
        automatic_precision=fmean(precisions) if precisions else None,
        promised=all(run.promised for run in runs),
        documents_per_second=fmean(run.documents_per_second for run in runs),
        serving_megabytes=max(run.serving_megabytes for run in runs),
        training_seconds=fmean(run.training_seconds for run in runs),
        training_megabytes=max(run.training_megabytes for run in runs),
    )


def mark_best(rows: Sequence[Row]) -> None:
    most_accurate = -1.0
    for row in sorted(rows, key=lambda row: (row.documents_per_second or 0, row.score or 0), reverse=True):
        if row.score is not None and row.score > most_accurate:
            row.best_trade_off, most_accurate = True, row.score
