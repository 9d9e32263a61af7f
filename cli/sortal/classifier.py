"""Classifying from Python."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from sortal.library import Location, configure_library_logs, library_settings
from sortal_model.errors import SortalError
from sortal_model.text.preparing import Refusal
from sortal_services.files.columns import ColumnLog, ReadOptions
from sortal_services.files.frames import get_column_names, is_frame, iterate_tuples, iterate_values
from sortal_services.files.records import is_missing_value
from sortal_services.messages.fields import join_texts
from sortal_services.messages.types import Refused, Result
from sortal_services.serving.pipeline import Pipeline
from sortal_services.serving.reference import Reference
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

type TextColumns = str | Sequence[str] | None


class Classifier:
    """One version, loaded. Threads may share it, and it can be sent to other processes."""

    def __init__(self, reference: Reference, pipeline: Pipeline | None = None) -> None:
        """Without a pipeline of its own, it uses the one that its process keeps for that version."""
        configure_library_logs()  # also in a process that has unpickled it
        self._reference, self._own, self._process = reference, pipeline, os.getpid()
        self.version, self._column_log = reference.name, ColumnLog()
        self.close: Callable[[], object] = (
            weakref.finalize(self, pipeline.close) if pipeline else lambda: None
        )

    def __reduce__(self) -> tuple[type[Self], tuple[Reference]]:
        return type(self), (self._reference,)

    @property
    def _pipeline(self) -> Pipeline:
        return self._own if self._own and self._process == os.getpid() else self._reference.pipeline()

    @property
    def labels(self) -> list[str]:
        return list(self._pipeline.version.manifest.labels)

    @classmethod
    def load(
        cls,
        models: Location | None = None,
        version: str | None = None,
        *,
        processes: int = 0,
        redis: str | None = None,
        explain: bool | None = None,
    ) -> Self:
        """The champion, unless a `version` is named. With `processes`, the work goes to that many others."""
        settings = library_settings(models, redis=redis, explain=explain)
        chosen = ModelStore(settings).open(version)
        return cls(Reference.to(chosen, settings), Pipeline(chosen, settings, processes))

    def classify(self, texts: Iterable[str | None] | Any) -> list[Result | Refused]:
        """Return one result for each text, in order. Its `id` is the text's number, from 1.

        `texts` may also be a table, whose text columns are selected as `classify_arrow` does.
        """
        outcomes: list[Result | Refused] = []
        for number, (_, outcome) in enumerate(self._pipeline.stream(self._read_texts(texts, None), str), 1):
            if isinstance(outcome, Refusal):
                outcomes.append(Refused(str(number), outcome.message, self.version))
            else:
                outcome.id = str(number)
                outcomes.append(outcome)
        return outcomes

    def classify_arrow(self, data: Any, text_column: TextColumns = None, keep: Sequence[str] = ()) -> Any:
        """Return a `pyarrow.RecordBatch` with a row for each text: the columns to `keep`, and then the results'.

        `data` is a table or a column of Arrow, pandas or Polars. `text_column` names one or several columns, and
        defaults to those that the version was trained on.
        """
        import pyarrow as pa

        from sortal_services.serving.arrow import RESULT_SCHEMA, result_columns

        if clashes := set(keep) & set(RESULT_SCHEMA.names):
            raise SortalError(f"results have a column {min(clashes)!r} too; rename yours to keep it")
        if missing := set(keep) - set(get_column_names(data) if is_frame(data) else ()):
            raise SortalError(f"there is no column {min(missing)!r} to keep")
        answers = self._pipeline.by_batch(self._read_texts(data, text_column), str)
        results = result_columns(answer for _, answer in answers)
        kept_columns = [_as_arrow(data[name]).combine_chunks() for name in keep]
        return pa.RecordBatch.from_arrays([*kept_columns, *results.columns], [*keep, *results.column_names])

    def classify_pandas(self, data: Any, text_column: TextColumns = None, keep: Sequence[str] = ()) -> Any:
        """Return `classify_arrow`'s results as a `pandas.DataFrame`, with the index of `data` if that is pandas'.

        Each row's `scores` is a dict. Arrow's default, a list of pairs, cannot go through `to_parquet`.
        """
        import pandas as pd

        results = self.classify_arrow(data, text_column, keep).to_pandas(maps_as_pydicts="strict")
        return results.set_axis(data.index) if isinstance(data, pd.DataFrame | pd.Series) else results

    def _read_texts(self, data: Any, text_column: TextColumns) -> Iterator[str]:
        if not is_frame(data):
            if isinstance(data, str):
                raise TypeError("classify takes several texts; for one, pass [text]")
            if isinstance(data, Mapping):
                raise TypeError("a mapping must hold columns; for one from ids to texts, pass its values()")
            return map(_convert_text, iterate_values(data))
        named_columns = [text_column] if isinstance(text_column, str) else list(text_column or ())
        options = ReadOptions(
            Settings.model_construct(text_column=named_columns),
            stored_columns=self._pipeline.version.manifest.text_columns,
            column_log=self._column_log,
        )
        try:
            columns = options.select_columns(list(get_column_names(data)), is_object=True)
        except SortalError as error:
            raise SortalError(str(error).replace("--text-column", "text_column")) from None
        options.log_columns(columns._replace(id=None))
        return (join_texts(map(_convert_text, values)) for values in iterate_tuples(data, columns.texts))

    @property
    def arrow_schema(self) -> Any:
        """Of the results' columns."""
        from sortal_services.serving.arrow import RESULT_SCHEMA

        return RESULT_SCHEMA

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _as_arrow(column: Any) -> Any:
    import pyarrow as pa

    return pa.chunked_array(column if hasattr(column, "__arrow_c_stream__") else [column])


def _convert_text(text: object) -> str:
    """A null is a blank text, which the model refuses."""
    if isinstance(text, str):
        return text
    if is_missing_value(text):
        return ""
    raise TypeError(f"a text must be a str, not {type(text).__name__}")
