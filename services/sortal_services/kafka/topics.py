"""The topics: their names, and checking and creating them."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product, starmap

from aiokafka import TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import NoError, TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code

from sortal_model.errors import SortalError
from sortal_model.text.labels import normalised
from sortal_services.kafka.clients import administration
from sortal_services.kafka.consumer import consuming
from sortal_services.settings import Settings

_SECONDS_TO_BE_SERVED = 20


@dataclass(frozen=True)
class Topics:
    documents: Sequence[str]
    results: str
    corrections: str
    dead_letters: str
    review: str
    routes: Mapping[str, str]  # by normalised label

    @staticmethod
    def of(settings: Settings) -> Topics:
        results = settings.results_topic or f"{settings.prefix}.results"
        topics = Topics(
            list(dict.fromkeys(settings.documents_topic)) or [f"{settings.prefix}.documents"],
            results,
            settings.corrections_topic or f"{settings.prefix}.corrections",
            settings.dead_letters_topic or f"{settings.prefix}.dead-letters",
            settings.review_topic or results,
            {normalised(label): topic for label, topic in settings.routes.items()},
        )
        for name in topics.names:
            if len(roles := [role for role, names in topics.by_role.items() if name in names]) > 1:
                raise SortalError(
                    f"{name} is the topic for {' and '.join(roles)}, which would feed outputs back in as inputs"
                )
        return topics

    def routes_for(self, labels: Sequence[str]) -> list[str]:
        """Each topic once."""
        if not self.routes or not labels:
            return [self.results]
        return list(dict.fromkeys(self.routes.get(normalised(label), self.results) for label in labels))

    @property
    def outputs(self) -> list[str]:
        """Wherever a result may go."""
        return list(dict.fromkeys([self.results, self.review, *self.routes.values()]))

    @property
    def for_workers(self) -> list[str]:
        return [*self.documents, *self.outputs, self.dead_letters]

    @property
    def by_role(self) -> dict[str, Sequence[str]]:
        return {
            "documents": self.documents,
            "results": self.outputs,
            "corrections": [self.corrections],
            "dead letters": [self.dead_letters],
        }

    @property
    def names(self) -> list[str]:
        return [name for names in self.by_role.values() for name in names]


async def require_topics(settings: Settings, names: Sequence[str]) -> None:
    async with administration(settings) as admin:
        found = await admin.list_topics()
    if missing := [name for name in names if name not in found]:
        raise missing_topics(missing)


def missing_topics(names: Sequence[str]) -> SortalError:
    return SortalError(
        f"the topic {' and '.join(names)} does not exist, or may not be described; "
        "run `sortal topics --create`, or set --prefix"
    )


async def create_topics(settings: Settings, partitions: int, replicas: int | None = None) -> list[str]:
    """Returns the names that were new."""
    created = []
    async with administration(settings) as admin:
        replicas = replicas or min(3, len((await admin.describe_cluster())["brokers"]))
        # An existing topic may be another team's, with no right for us to create it.
        found = await admin.list_topics()
        missing = [name for name in Topics.of(settings).names if name not in found]
        if not missing:
            return []
        response = await admin.create_topics([NewTopic(name, partitions, replicas) for name in missing])
        for name, code, *message in response.topic_errors:
            if for_code(code) is NoError:
                created.append(name)
            elif for_code(code) is not TopicAlreadyExistsError:
                raise SortalError(
                    f"cannot create {name}: {for_code(code).__name__} {message[0] if message else ''}"
                )
    if created:
        await _until_served(settings, created, partitions)
    return created


async def _until_served(settings: Settings, topics: Sequence[str], partitions: int) -> None:
    """Brokers list a topic a moment after the controller has accepted it, and lead its partitions later still."""
    async with consuming(settings) as consumer:
        with suppress(TimeoutError):  # they are made all the same
            async with asyncio.timeout(_SECONDS_TO_BE_SERVED):
                while len(await consumer.describe(topics)) < len(topics):
                    await asyncio.sleep(0.05)
                # Only a leader answers this, and the client asks again until one does.
                await consumer.end_offsets(list(starmap(TopicPartition, product(topics, range(partitions)))))


async def read_topic_config(settings: Settings, topic: str, name: str) -> tuple[int, str | None]:
    """Return the broker's error code and the value of the topic's config `name`, which takes DescribeConfigs."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, {name: None})
    async with administration(settings) as admin:
        [response] = await admin.describe_configs([resource])
    [(code, _message, _type, _name, entries)] = response.resources
    return code, entries[0][1] if entries else None


async def size_limit(settings: Settings, topic: str) -> int:
    """The most bytes that the topic takes in one batch of records."""
    code, value = await read_topic_config(settings, topic, "max.message.bytes")
    if value is None:
        denied = for_code(code) is TopicAuthorizationFailedError
        cause = "the right DescribeConfigs is missing" if denied else for_code(code).__name__
        raise SortalError(f"{topic} refuses a record for its size, and its limit cannot be read: {cause}")
    return int(value)
