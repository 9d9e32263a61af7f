"""Relabelling a backlog with one version: where it ends, and what keeps it apart from live traffic."""

import asyncio
from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition

from sortal_model.errors import SortalError
from sortal_services.kafka.consumer import consuming, partitions_of, workers_group
from sortal_services.kafka.topics import Topics
from sortal_services.settings import Settings, shared_settings

CLIENT_ID = "sortal-backlog"


def apart_from_live_traffic(settings: Settings, flags: Mapping[str, object]) -> Settings:
    """Raises if they name the live workers' group or results. Routes and the review topic are theirs too."""
    live, own = (
        shared_settings(settings, flags),
        settings.model_copy(update={"routes": {}, "review_topic": None}),
    )
    if settings.workers_group in {each.workers_group for each in live}:
        raise _needs_a_group(f"{settings.workers_group} is the live workers'")
    results = Topics.of(own).results
    if results in {name for each in live for name in Topics.of(each).outputs}:
        raise _needs_a_topic(f"{results} is the live workers'")
    # Variables may be the live workers' own, which only the cluster can tell.
    is_used = "results_topic" not in flags and any(asyncio.run(ends_of(own, [results])).values())
    group = asyncio.run(workers_group(own))
    if set(group.clients) - {CLIENT_ID}:
        raise _needs_a_group(f"{settings.workers_group} has live members")
    if is_used and not (group.has_run or group.clients):
        raise _needs_a_topic(f"{results} has results of another group")
    return own


async def ends_of(settings: Settings, topics: Sequence[str]) -> dict[TopicPartition, int]:
    async with consuming(settings) as consumer:
        every = partitions_of(await consumer.describe(topics))
        return await consumer.end_offsets(every) if every else {}


def _needs_a_group(cause: str) -> SortalError:
    return SortalError(f"--version needs a consumer group of its own, and {cause}; name another with --group")


def _needs_a_topic(cause: str) -> SortalError:
    return SortalError(
        f"--version needs a results topic of its own, and {cause}; name one with --results-topic"
    )
