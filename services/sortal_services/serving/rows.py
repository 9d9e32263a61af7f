"""A file's rows through a pipeline that is sized for them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from operator import attrgetter

from sortal_model.runtime.batches import in_batches
from sortal_model.text.preparing import Refusal
from sortal_services.files.rows import Row
from sortal_services.messages.types import Outcome
from sortal_services.serving.pipeline import Pipeline, available_cores
from sortal_services.settings import Settings
from sortal_services.store.version import Version

# Fewer are done in this process before another could have started.
_BATCHES_WORTH_PROCESSES = 12


def classify_rows(
    rows: Iterable[Row], version: Version, settings: Settings
) -> Iterator[list[tuple[Row, Outcome]]]:
    """A batch at a time."""
    rows = iter(rows)
    batches = in_batches(rows, version.manifest.batch_words, lambda row: len(row.text))
    first = list(islice(batches, _BATCHES_WORTH_PROCESSES))
    processes = settings.processes or (available_cores() if len(first) == _BATCHES_WORTH_PROCESSES else 1)
    with closing(Pipeline(version, settings, processes if processes > 1 else 0)) as pipeline:
        for batch, answer in pipeline.by_batch(chain(*first, rows), attrgetter("text")):
            yield [
                (row, Refusal("unreadable", f"{row.place}: {row.problem}") if row.problem else outcome)
                for row, outcome in zip(batch, answer.outcomes(), strict=True)
            ]
