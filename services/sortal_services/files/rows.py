"""One row of an input file."""

from collections.abc import Sequence

from msgspec import UNSET, Raw, Struct, UnsetType

# The columns of a result, which tell `correct` whether its label was changed.
RESULT_COLUMNS = ("scores", "labels", "source", "confidence", "model")


class Row(Struct, frozen=True):
    place: str  # for messages, such as "line 12"
    text: str = ""
    label: str = ""
    id: str = ""
    fields: dict[str, Raw] = {}  # all of a JSON object
    problem: str | None = None  # why the row could not be read
    labels: list[str] | None = None  # in place of `label`, where the file has a list or several columns
    label_columns: Sequence[str] = ()  # if each of `labels` is the cell of a column with a name of its own
    is_rejected: bool = False  # its annotator rejected, skipped or discarded it
    result_cells: dict[str, str] = {}  # a table row's cells in `RESULT_COLUMNS`
    is_unreadable_file: bool = False  # it stands for a whole file of a directory, and has a `problem`

    @property
    def metadata(self) -> Raw | UnsetType:
        return self.fields.get("metadata", UNSET)


def is_rejection(answer: str, status: str) -> bool:
    """Whether a row's `answer` column or its label's `status` column says that the label does not count."""
    return answer in ("reject", "ignore") or "discarded" in status
