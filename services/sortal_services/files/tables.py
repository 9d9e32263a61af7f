"""Rows of cells from a CSV file or a sheet, with a header or, where only one reading makes sense, without."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import fmean

from sortal_model.text.labels import strip_zero_fraction
from sortal_services.files.columns import (
    Columns,
    NoSuchColumn,
    ReadOptions,
    find_indices,
    is_plainly_a_header,
)
from sortal_services.files.footers import Record, drop_footer
from sortal_services.files.rows import RESULT_COLUMNS, Row, is_rejection
from sortal_services.messages.fields import join_texts

ROWS_ABOVE_HEADER = 30
ROWS_SAMPLED = 1000
_WORDS_IN_A_TEXT = 3
# What a spreadsheet shows, and saves to CSV, for a formula that failed.
_ERROR_CELLS = frozenset(
    ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"]
)


def find_header(candidates: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """Return the index of the first row that names the columns; titles and notes may be above it."""
    failures, partial_matches = [], []
    for index, cells in enumerate(candidates):
        try:
            if not options.select_columns([cell.strip() for cell in cells]).is_partial:
                return index
            partial_matches.append(index)
        except NoSuchColumn as failure:
            failures.append(failure)
    if partial_matches:
        return max(partial_matches, key=lambda index: sum(map(bool, candidates[index])))
    # The likeliest header is the first row that has several names.
    several = (index for index, cells in enumerate(candidates) if sum(map(bool, cells)) > 1)
    raise failures[next(several, 0)]


def read_grid(
    names: list[str],
    columns: Columns,
    records: Iterable[Record],
    options: ReadOptions,
    unit: str,
    hint: str | None = None,
) -> Iterator[Row]:
    """`hint` is for a file in which a missing quote can push cells out of their columns."""
    texts, labels, ids = (
        find_indices(selected, names)
        for selected in (columns.texts, columns.labels, [columns.id] if columns.id else [])
    )
    options.log_columns(columns._replace(texts=[names[index] or str(index + 1) for index in texts]))
    needed = max([*texts, *labels[:1]], default=0)
    records = (
        (number, cells if _ERROR_CELLS.isdisjoint(cells) else [_clear_error(cell) for cell in cells])
        for number, cells in drop_footer(records, len(names), texts, unit)
        # Not the header again, where two files were joined.
        if [cell.strip() for cell in cells] != names
    )
    ahead = list(islice(records, ROWS_SAMPLED if labels else 0))[::-1]
    anchors = _Anchors(names, texts)
    for _, later in ahead:
        anchors.learn(later)
    is_last = bool(labels) and not any(names[max(labels) + 1 :])
    runs_on = is_last and labels_run_on([cells for _, cells in ahead], max(labels))
    label_columns = [names[index] for index in labels] if len(columns.labels) > 1 else []
    other_indices = {name: index for index, name in enumerate(names) if labels and index not in labels}
    answer_index = other_indices.get("answer")
    status_index = other_indices.get(f"{names[labels[0]]}.status") if labels else None
    result_indices = {
        name: names.index(name) for name in RESULT_COLUMNS if name in names and not options.needs_text
    }
    while record := ahead.pop() if ahead else next(records, None):
        number, cells = record
        values = [*cells, *[""] * (len(names) - len(cells))]
        row_id = strip_zero_fraction(values[ids[0]].strip()) if ids else ""
        overflows = bool(hint) and len(cells) > len(names) and bool(cells[len(names)].strip())
        if overflows and not ahead and not anchors.hold(cells):
            ahead = list(islice(records, ROWS_SAMPLED))[::-1]
            for _, later in ahead:
                anchors.learn(later)
        anchors.learn(cells)
        if hint and (len(cells) < needed or (overflows and not anchors.hold(cells))):
            problem = f"it has {len(cells)} cells and the other rows have {len(names)}; {hint}"
            yield Row(f"{unit} {number}", id=row_id, problem=problem)
            continue
        text = join_texts(values[index] for index in texts)
        if not labels:
            yield Row(f"{unit} {number}", text, columns.path_label, row_id)
            continue
        label_cells = [values[index] for index in labels] + (values[max(labels) + 1 :] if runs_on else [])
        answer, status = ("" if index is None else values[index] for index in (answer_index, status_index))
        yield Row(
            f"{unit} {number}",
            text,
            label_cells[0] if len(label_cells) == 1 else "",
            row_id,
            labels=label_cells if len(label_cells) > 1 else None,
            label_columns=label_columns,
            is_rejected=is_rejection(answer, status),
            result_cells={name: values[index] for name, index in result_indices.items()},
        )


def _clear_error(cell: str) -> str:
    return "" if cell in _ERROR_CELLS else cell


def labels_run_on(sample: Sequence[Sequence[str]], column: int) -> bool:
    """Whether the cells after this column are more labels. They are if most stand in the column too."""
    tails = [tail for cells in sample if (tail := [cell.strip() for cell in cells[column:] if cell.strip()])]
    firsts = Counter(tail[0] for tail in tails)
    known = {tail[0] for tail in tails if len(tail) == 1 or firsts[tail[0]] > 1}
    longer = [tail for tail in tails if len(tail) > 1]
    return 2 * sum(map(known.issuperset, longer)) > len(longer)


def evened(sample: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """Rows that end in any number of labels, cut to their first."""
    widths = (max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0) for cells in sample)
    width = min((each for each in widths if each > 1), default=0)
    if width and labels_run_on(sample, width - 1):
        return [[*cells, *[""] * width][:width] for cells in sample]
    return sample


class _Anchors:
    """Tells a stray cell at a row's end from a text that a bare separator has cut in two.

    A cut would push the columns after the text out of place. So if those hold what they do in sound rows,
    such as a known label, there was none.
    """

    def __init__(self, names: Sequence[str], texts: Sequence[int]) -> None:
        self._width = len(names)
        after_texts = range(max(texts, default=-1) + 1, len(names))
        self._seen: dict[int, set[str]] = {index: set() for index in after_texts if names[index]}

    def learn(self, cells: Sequence[str]) -> None:
        if len(cells) >= self._width and not "".join(cells[self._width :]).strip():
            for index, seen in self._seen.items():
                if len(seen) < ROWS_SAMPLED and cells[index].strip():
                    seen.add(cells[index].strip()[:200])

    def hold(self, cells: Sequence[str]) -> bool:
        return any(cells[index].strip() in seen for index, seen in self._seen.items())


def columns_without_header(
    sample: Sequence[Sequence[str]], options: ReadOptions, missing: NoSuchColumn
) -> tuple[list[str], Columns]:
    """The columns are named by their numbers, from 1. `missing` says why no row will do as a header."""
    if len(options.settings.label_column) < 2:
        sample = evened(sample)
    names = [str(number) for number in range(1, max(len(cells) for cells in sample[:1]) + 1)]
    cells = {
        name: [row[index].strip() for row in sample if len(row) > index] for index, name in enumerate(names)
    }
    settings, named = options.settings, options.named_columns
    if not set(named) <= set(names) or is_plainly_a_header(sample[0]):
        raise missing
    free = [name for name in names if name not in named and any(cells[name])]
    repeating = [name for name in free if cells[name][0] and cells[name].count(cells[name][0]) > 1]
    wordy = [name for name in free if _is_wordy(cells[name])]
    # Labels can have several words too, but they repeat more than texts do.
    wordy = [name for name in wordy if len(set(cells[name])) > len(cells[name]) / 2] or wordy
    ids = [name for name in free if _are_ids(cells[name])]
    texts = settings.text_column or wordy
    labels = settings.label_column or [name for name in repeating if name not in texts]
    path_label = "" if settings.label_column else options.get_path_label()
    needs_label_column = options.needs_label and not path_label
    if not named and {*repeating, *wordy, *ids} != set(free):
        raise NoSuchColumn(f"{missing}, or by number if there is no header")
    # A header, even with unusual names, differs from the rows below it.
    if (
        not named
        and not (set(repeating + ids) - set(texts))
        and not (texts and _is_wordy(cells[texts[0]][:1]))
    ):
        raise missing
    for role, found in (
        ("text", texts if not settings.text_column else [""]),
        ("label", labels if needs_label_column and not settings.label_column else [""]),
    ):
        if len(found) != 1:
            could_be = f"could be any of the columns {', '.join(found)}" if found else "cannot be found"
            raise NoSuchColumn(
                f"there seems to be no header, and the {role} {could_be}; give --{role}-column a number"
            )
    id = settings.id_column or (ids[0] if len(ids) == 1 else None)
    return names, Columns(texts, labels if needs_label_column else [], id, path_label)


def _is_wordy(cells: Sequence[str]) -> bool:
    words = fmean(max(len(cell.split()), 0 if cell.isascii() else len(cell.encode()) // 9) for cell in cells)
    return words >= _WORDS_IN_A_TEXT


def _are_ids(cells: Sequence[str]) -> bool:
    return (
        len(set(cells)) == len(cells)
        and any(map(str.isdigit, cells[0]))
        and not any(" " in cell for cell in cells)
    )
