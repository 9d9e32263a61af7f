"""Removes the rows that complete tasks have replaced. Nothing else deletes output.

Parts are rewritten before the plan is saved, and each step is idempotent, so the next run finishes an
interrupted commit.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set

import pyarrow.compute as pc

from sortal_services.backfill.output import (
    ROW_COUNTS_KEY,
    Part,
    create_string_array,
    is_complete,
    list_parts,
)
from sortal_services.backfill.plan import File, Plan, PlanFile, Task
from sortal_services.backfill.storage import DRAFT_PREFIX, Place

_SUBSECOND_TIME = re.compile(r"\d+\.\d*[1-9]")

# By a file's size, fingerprint and checksum: the task numbers and names of such files.
type _FilesByIdentity = dict[tuple[int, str, str], list[tuple[int, str]]]


def commit_tasks(
    plan: Plan,
    plan_file: PlanFile,
    output: Place,
    input_names: Set[str],
    failed_tasks: Set[int] = frozenset(),
) -> None:
    """Commit the pending tasks that are complete, and save `plan`.

    `input_names` are the files that exist now. `failed_tasks` are the numbers of the tasks in which this run
    could not read a file.
    """
    plan_file.check_unchanged()
    parts = list_parts(output)
    obsolete_names = _find_obsolete_files(plan.tasks, parts, output, input_names, failed_tasks)
    for task in plan.tasks:
        if names := obsolete_names.get(task.number):
            task.files = [file for file in task.files if file.name not in names]
            if task.files:
                _remove_rows(parts[task.number], names, output)
        task.is_pending &= not is_complete(parts[task.number])
    plan.tasks = [task for task in plan.tasks if task.files]
    plan_file.save(plan)
    for task_number in parts.keys() - {task.number for task in plan.tasks}:
        for part in parts[task_number]:
            output.delete(part.name)
    for name in output.list_names():
        if name.startswith(DRAFT_PREFIX):
            output.delete(name)


def _find_obsolete_files(
    tasks: Sequence[Task],
    parts: Mapping[int, Sequence[Part]],
    output: Place,
    input_names: Set[str],
    failed_tasks: Set[int],
) -> dict[int, set[str]]:
    """Return, by task number, the names of the files whose rows are replaced or come from a failed read."""
    obsolete_names = defaultdict[int, set[str]](set)
    tasks_by_name = defaultdict[str, list[int]](list)  # of the tasks before the current one
    missing_files: _FilesByIdentity = defaultdict(list)  # likewise, and not in the input
    for task in tasks:
        if task.is_pending and is_complete(parts[task.number]):
            row_counts = json.loads(parts[task.number][-1].read_table(output).schema.metadata[ROW_COUNTS_KEY])
            for file in task.files:
                if file.name not in row_counts:
                    obsolete_names[task.number].add(file.name)
                    continue
                for task_number in tasks_by_name.pop(file.name, ()):
                    obsolete_names[task_number].add(file.name)
                if original := _pop_renamed_file(file, row_counts[file.name], missing_files):
                    task_number, former_name = original
                    obsolete_names[task_number].add(former_name)
        elif task.is_pending and task.number in failed_tasks and tasks_by_name[task.files[0].name]:
            obsolete_names[task.number].add(task.files[0].name)  # the earlier rows stay, without duplicates
        for file in task.files:
            if file.name not in obsolete_names[task.number]:
                tasks_by_name[file.name].append(task.number)
                if file.name not in input_names:
                    missing_files[file.size, file.fingerprint, file.checksum].append((task.number, file.name))
    return obsolete_names


def _pop_renamed_file(file: File, row_count: int, missing_files: _FilesByIdentity) -> tuple[int, str] | None:
    """If `file` is one of `missing_files` under a new name, remove and return that entry.

    Two documents may have the same text, and an ETag or an archive's time in whole seconds does not tell
    them apart. So a file of one row counts as renamed only if its modification time is more precise.
    """
    if _SUBSECOND_TIME.fullmatch(file.fingerprint):
        checksums = [file.checksum, ""]  # a migrated plan has none
    else:
        checksums = [file.checksum] if row_count > 1 else []
    for checksum in checksums:
        if entries := missing_files.get((file.size, file.fingerprint, checksum)):
            return entries.pop()
    return None


def _remove_rows(parts: Sequence[Part], names: Collection[str], output: Place) -> None:
    """A part that becomes empty stays, since a missing part means that its task is unfinished."""
    name_array = create_string_array(list(names))
    for part in parts:
        table = part.read_table(output)
        remaining_rows = table.filter(pc.invert(pc.is_in(table["file"], name_array)))
        if len(remaining_rows) < len(table):
            part.write_table(remaining_rows, output)
