"""`sortal backfill`."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace

import structlog

from sortal_model.errors import SortalError
from sortal_services.backfill.commit import commit_tasks
from sortal_services.backfill.output import is_complete, list_parts
from sortal_services.backfill.parts import Chunk, Written, read_chunks, submit, write_part
from sortal_services.backfill.plan import READING, Plan, PlanFile
from sortal_services.backfill.scheduling import ScheduledTask, list_source_files, schedule_tasks
from sortal_services.backfill.storage import Place, translate_s3_errors
from sortal_services.files.columns import ReadOptions
from sortal_services.progress import progress_bar
from sortal_services.serving.batching import Answer
from sortal_services.serving.pipeline import Pipeline, available_cores
from sortal_services.serving.reference import Reference
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.version import Version

log = structlog.get_logger()

_SECONDS_BETWEEN_LINES = 30


@dataclass
class Report:
    version: str
    failures: list[str]  # one message for each path that could not be read
    rows: int = 0  # labelled in this run, without those of files that could not be read to their end
    refused: int = 0
    failed_tasks: set[int] = field(default_factory=set)

    def add_parts(self, parts: Iterable[Written]) -> None:
        row_counts, error_counts, failures = Counter[str](), Counter[str](), dict[str, str]()
        for part in parts:
            row_counts.update(part.row_counts)
            error_counts.update(part.error_counts)
            if part.failures:
                failures |= part.failures
                self.failed_tasks.add(part.task)
        self.rows += row_counts.total() - sum(row_counts[name] for name in failures)
        self.refused += error_counts.total() - sum(error_counts[name] for name in failures)
        self.failures += failures.values()


def backfill(
    source_url: str, output_url: str, version_name: str | None, ray_address: str | None, settings: Settings
) -> Report:
    """Label the files that the output lacks, and then remove the rows that those replace."""
    source, output = Place.at(source_url), Place.at(output_url)
    with translate_s3_errors(source, output):
        plan_file = PlanFile(output)
        stored_plan = plan_file.load()
        files, listing_errors = list_source_files(source, output)
        input_names = {file.name for file in files}
        version = _open_version(stored_plan, version_name, output, settings)
        reference = Reference.to(version, settings)
        plan = _create_plan(stored_plan, reference, source, output, settings)
        reference = replace(reference, review_below=plan.review_below)
        commit_tasks(plan, plan_file, output, input_names)  # of an interrupted run
        report = Report(plan.version, listing_errors)
        if scheduled_tasks := schedule_tasks(plan, files, source, output):
            plan_file.save(plan)
            # Ray's nodes receive this, so it holds only the reading options, and no secret.
            read_settings = Settings.model_construct(
                **settings.model_dump(include=READING, exclude_unset=True)
            )
            read_options = ReadOptions.for_version(read_settings, version.manifest)
            arguments = scheduled_tasks, source, output, read_options, reference, settings
            if ray_address:
                from sortal_services.backfill.on_ray import on_ray

                parts = on_ray(ray_address, *arguments)
            else:
                parts = _label_locally(*arguments)
            report.add_parts(_show_progress(parts, scheduled_tasks))
            commit_tasks(plan, plan_file, output, input_names, report.failed_tasks)
        _warn_of_missing_files(plan, input_names, output)
        return report


def _open_version(plan: Plan | None, name: str | None, output: Place, settings: Settings) -> Version:
    """Open the plan's version. Only if that has left the store may `name` or the champion succeed it."""
    store = ModelStore(settings)
    if plan is None:
        return store.open(name)
    if plan.version in store.versions():
        version = store.open(name or plan.version)
        if (version.name, version.digest) != (plan.version, plan.digest):
            raise SortalError(
                f"{output.path} was begun with another version ({plan.version} in {plan.store or 'its store'});"
                " give the same, or name a new output directory"
            )
        return version
    if name == plan.version or (name is None and plan.store not in (None, store.storage.address)):
        raise SortalError(
            f"{output.path} was begun with {plan.version}, which is not in {store.location}; "
            "check --models, or name the version to continue with in --version"
        )
    version = store.open(name)
    log.warning(
        "the version has been removed from the store; labelled files keep their rows",
        removed=plan.version,
        continuing_with=version.name,
    )
    return version


def _create_plan(
    stored_plan: Plan | None, reference: Reference, source: Place, output: Place, settings: Settings
) -> Plan:
    """Return a plan for `reference` with the tasks of `stored_plan`, whose options must match `settings`."""
    options = {"input": source.path, **settings.model_dump(mode="json", include=READING)}
    plan = Plan(reference.name, reference.digest, reference.review_below, options, store=reference.store)
    if stored_plan is None:
        return plan
    for name, value in options.items():
        if stored_plan.options.get(name) != value:
            raise SortalError(
                f"{output.path} was begun with another {name} ({stored_plan.options.get(name)!r}); "
                "give the same, or name a new output directory"
            )
    plan.tasks = stored_plan.tasks
    if stored_plan.version == plan.version:
        plan.review_below = stored_plan.review_below
    else:  # so that all rows of one file come from one version
        for task in plan.tasks:
            task.is_resumable = False
    return plan


def _label_locally(
    scheduled_tasks: Sequence[ScheduledTask],
    source: Place,
    output: Place,
    read_options: ReadOptions,
    reference: Reference,
    settings: Settings,
) -> Iterator[Written]:
    processes = settings.processes or available_cores()
    with closing(Pipeline(reference.open(settings), settings, processes if processes > 1 else 0)) as pipeline:
        flying: deque[tuple[Chunk, list[Future[Answer]]]] = deque()
        for scheduled in scheduled_tasks:
            for chunk in read_chunks(scheduled, source, read_options):
                flying.append((chunk, submit(chunk, pipeline)))
                # Enough stay behind to keep the engines busy while the next chunk is read.
                while (
                    flying
                    and sum(len(own) or 1 for _, own in flying) - len(flying[0][1]) >= pipeline.capacity
                ):
                    yield write_part(*flying.popleft(), output)
        for chunk, answers in flying:
            yield write_part(chunk, answers, output)


def _show_progress(parts: Iterator[Written], scheduled_tasks: Sequence[ScheduledTask]) -> Iterator[Written]:
    sizes = {task.number: task.size for task, _ in scheduled_tasks}
    row_count, logged_at = 0, time.monotonic()
    # It advances by whole tasks, since a file's row count is unknown until it is read.
    with progress_bar("Labelling", sum(sizes.values()), "documents") as advance:
        for part in parts:
            yield part
            row_count += part.row_counts.total()
            advance(sizes[part.task] * part.is_last, part.row_counts.total())
            if time.monotonic() - logged_at > _SECONDS_BETWEEN_LINES:
                log.info("progress", documents=row_count)
                logged_at = time.monotonic()


def _warn_of_missing_files(plan: Plan, input_names: Set[str], output: Place) -> None:
    parts = list_parts(output)
    unfinished_files = (
        file for task in plan.tasks if not is_complete(parts[task.number]) for file in task.files
    )
    if names := sorted({file.name for file in unfinished_files} - input_names):
        log.warning(
            "input files were removed before their task finished; their rows may be incomplete",
            count=len(names),
            first=names[0],
        )
