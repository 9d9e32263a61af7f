"""Compares the input files with the plan and the existing parts, and decides what is left to label."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sortal_model.arrays import runs_within
from sortal_model.errors import SortalError
from sortal_services.backfill.output import is_complete, list_parts
from sortal_services.backfill.plan import File, Plan, Task
from sortal_services.backfill.storage import Place
from sortal_services.files.listing import DirectoryListing, InputFile, list_input_files

_BYTES_PER_TASK, _FILES_PER_TASK = 8 << 20, 5000
_CHECKSUM_SAMPLE_BYTES = 1 << 16


class ScheduledTask(NamedTuple):
    task: Task
    written_part_numbers: frozenset[int]


def list_source_files(source: Place, output: Place) -> DirectoryListing:
    """List the input without the output directory, which may be inside it."""

    @cache
    def resolve_directory(path: str) -> str:
        return f"{Path(path).resolve() if source.is_local and output.is_local else path}/"

    files, errors = list_input_files(source.files, source.path)
    files = [
        file
        for file in files
        if resolve_directory(f"{source.path}/{file.name}".rpartition("/")[0])
        != resolve_directory(output.path)
    ]
    if not files and not errors:
        raise SortalError(f"there is no file in {source.path}")
    return DirectoryListing(files, errors)


def schedule_tasks(
    plan: Plan, files: Sequence[InputFile], source: Place, output: Place
) -> list[ScheduledTask]:
    """Add tasks to `plan` for the files that are new, changed or unfinished, and return all tasks to run.

    Earlier tasks keep their parts until `commit_tasks` finds the replacements complete.
    """
    parts = list_parts(output)
    first_number = 1 + max([0, *parts, *(task.number for task in plan.tasks)])
    plan.tasks = [task for task in plan.tasks if parts[task.number]]
    latest_entries = {
        file.name: (task, index) for task in plan.tasks for index, file in enumerate(task.files)
    }
    resumed_tasks, unlabelled_files = [], []
    for file in files:
        task, index = latest_entries.get(file.name, (None, 0))
        if task and (task.files[index].size, task.files[index].fingerprint) == (file.size, file.fingerprint):
            if not task.files[index].checksum:
                task.files[index] = _add_checksum(file, source)
            if is_complete(parts[task.number]):
                continue
            if task.is_resumable:
                resumed_tasks.append(task)
                continue
        unlabelled_files.append(_add_checksum(file, source))
    new_tasks = [
        Task(number, group, is_resumable=len(group) == 1, is_pending=True)
        for number, group in enumerate(_group_files(unlabelled_files), first_number)
    ]
    plan.tasks += new_tasks
    return [
        ScheduledTask(task, frozenset(part.number for part in parts[task.number]))
        for task in resumed_tasks + new_tasks
    ]


def _add_checksum(file: InputFile, source: Place) -> File:
    checksum = ""
    if source.is_local and (path := Path(source.path, file.name)).is_file():
        try:
            with path.open("rb") as stream:
                sample = stream.read(_CHECKSUM_SAMPLE_BYTES)
                stream.seek(max(len(sample), file.size - _CHECKSUM_SAMPLE_BYTES))
                checksum = hashlib.sha256(sample + stream.read(_CHECKSUM_SAMPLE_BYTES)).hexdigest()[:16]
        except OSError:
            pass  # the task that reads the file reports the error
    return File(file.name, file.size, file.fingerprint, checksum)


def _group_files(files: Sequence[File]) -> Iterator[list[File]]:
    """Small files share a task, or each would make a tiny part."""
    sizes = [max(file.size, _BYTES_PER_TASK // _FILES_PER_TASK) for file in files]
    return (list(files[run]) for run, _ in runs_within(sizes, _BYTES_PER_TASK))
