"""A backfill's two steps on Ray Data, which schedules them and retries what a lost node held."""

import logging
import os
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from sortal_model.errors import SortalError
from sortal_services.backfill.parts import Written, read_chunks, submit, write_part
from sortal_services.backfill.scheduling import ScheduledTask
from sortal_services.backfill.storage import Place
from sortal_services.files.columns import ReadOptions
from sortal_services.processes import ONE_THREAD, settle_memory
from sortal_services.serving.reference import Reference
from sortal_services.settings import Settings

_BLOCK_BYTES = 1 << 18  # less than a chunk, so that one large file is shared out too
# A Ray driver needs a raylet on its own machine.
_NODE_ADVICE = (
    "The command must run on a node of a running cluster. From another machine, submit it as a job: "
    "ray job submit --address http://HEAD:8265 -- sortal backfill IN OUT --models STORE --ray auto"
)

type Batch = dict[str, Sequence[bytes]]


def on_ray(
    address: str,
    scheduled_tasks: Sequence[ScheduledTask],
    source: Place,
    output: Place,
    read_options: ReadOptions,
    reference: Reference,
    settings: Settings,
) -> Iterator[Written]:
    if "://" in address:
        raise SortalError(f"--ray {address} is a client URL, which Ray Data does not support. {_NODE_ADVICE}")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # whatever its name says, this keeps a cluster of our own on loopback on Linux too
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray.data
    except ImportError:
        raise SortalError("--ray needs the ray extra: install sortal as '.[ray]'") from None

    def read(batch: Batch) -> Iterator[Batch]:
        for scheduled in map(pickle.loads, batch["item"]):
            for chunk in read_chunks(scheduled, source, read_options):
                yield {"item": [pickle.dumps(chunk)]}

    def label(batch: Batch) -> Batch:
        pipeline = reference.pipeline()
        settle_memory()
        chunks = map(pickle.loads, batch["item"])
        return {"item": [pickle.dumps(write_part(own, submit(own, pipeline), output)) for own in chunks]}

    own_cluster: dict[str, Any] = (
        {"num_cpus": settings.processes, "include_dashboard": False} if address == "local" else {}
    )
    try:
        ray.init(address, logging_level=logging.WARNING, runtime_env={"env_vars": ONE_THREAD}, **own_cluster)
    except (ConnectionError, ValueError) as error:
        raise SortalError(f"cannot join Ray at {address} ({error}). {_NODE_ADVICE}") from None
    try:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars, context.target_max_block_size = False, _BLOCK_BYTES
        tasks = ray.data.from_items(
            list(map(pickle.dumps, scheduled_tasks)), override_num_blocks=len(scheduled_tasks)
        )
        # A reader mostly waits for the labelling, so it claims no core, and only this bounds their number.
        cores = int(ray.cluster_resources().get("CPU", 0))
        readers = ray.data.TaskPoolStrategy(size=min(len(scheduled_tasks), 1 + cores // 2))
        chunks = tasks.map_batches(read, batch_size=None, num_cpus=0, compute=readers)
        for row in chunks.map_batches(label, batch_size=None, num_cpus=1).iter_rows():
            yield pickle.loads(row["item"])
    except ray.exceptions.RayTaskError as error:
        raise SortalError(f"a task on Ray failed: {error.cause}") from None
    finally:
        ray.shutdown()
