"""The rights that sortal needs, and asking the brokers which of them it has."""

from collections.abc import Sequence
from typing import NamedTuple

from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
    UnknownTopicOrPartitionError,
)
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.transaction import EndTxnRequest, InitProducerIdRequest

from sortal_services.kafka.clients import one_connection
from sortal_services.kafka.protocol import DescribeGroup, DescribeTopics, topics_in
from sortal_services.kafka.replaying import replay_group
from sortal_services.kafka.topics import Topics
from sortal_services.kafka.writer import transactional_prefix
from sortal_services.settings import Settings

_BITS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}
_IAM_ACTIONS = {
    "topic": {
        "Describe": "DescribeTopic",
        "Read": "ReadData",
        "Write": "WriteData",
        "DescribeConfigs": "DescribeTopicDynamicConfiguration",
    },
    "group": {"Describe": "DescribeGroup", "Read": "AlterGroup"},
    "transactional-id": {"Describe": "DescribeTransactionalId", "Write": "AlterTransactionalId"},
    "cluster": {"IdempotentWrite": "WriteDataIdempotently"},
}
_UNSTATED = -1  # by an old broker, or a service that only speaks Kafka's protocol


class Need(NamedTuple):
    resource: str
    name: str
    rights: Sequence[str]
    only_for: str = ""  # a command that workers can do without

    @property
    def for_kafka_acls(self) -> str:
        """As that command names the resource."""
        pattern = " --resource-pattern-type prefixed" * self.name.endswith("*")
        return (
            "--cluster"
            if self.resource == "cluster"
            else f"--{self.resource} {self.name.rstrip('*')}{pattern}"
        )

    @property
    def on_msk(self) -> list[str]:
        """The same rights as IAM actions, each after `kafka-cluster:`."""
        return [_IAM_ACTIONS[self.resource][right] for right in self.rights]


def needs(settings: Settings) -> list[Need]:
    topics, read, write = Topics.of(settings), ("Describe", "Read"), ("Describe", "Write", "DescribeConfigs")
    transactions = Need("transactional-id", f"{transactional_prefix(settings)}*", ("Describe", "Write"))
    return [
        *(Need("topic", name, read) for name in topics.documents),
        *(Need("topic", name, write) for name in (*topics.outputs, topics.dead_letters)),
        Need("group", settings.workers_group, read),
        Need("cluster", "kafka-cluster", ("IdempotentWrite",)),
        *[transactions] * (settings.delivery == "exactly-once"),
        Need("topic", topics.corrections, read, "retrain"),
        Need("topic", topics.dead_letters, read, "replay"),
        Need("group", replay_group(settings), read, "replay"),
        *(Need("topic", name, ("Write",), "replay") for name in topics.documents),
    ]


async def missing_rights(settings: Settings, broker: str, need: Need) -> list[str] | None:
    """None if the topic does not exist."""
    async with one_connection(settings, broker) as connection:
        if need.resource == "cluster":
            # Only trying tells: Apache Kafka grants it with Write on any topic, and Amazon MSK does not.
            denied = (await connection.send(InitProducerIdRequest(None, 0))).error_code
            return list(need.rights) if denied == ClusterAuthorizationFailedError.errno else []
        if need.resource == "transactional-id":
            # No producer has this number, so nothing ends and nobody is fenced. Rights are checked first.
            denied = (await connection.send(EndTxnRequest(need.name.rstrip("*"), -1, -1, False))).error_code
            return list(need.rights) if denied == TransactionalIdAuthorizationFailed.errno else []
        if need.resource == "topic":
            [topic] = topics_in(await connection.send(DescribeTopics([need.name], with_rights=True)))
            if topic["error_code"] == UnknownTopicOrPartitionError.errno:
                return None
            return _lacking(need, 0 if topic["error_code"] else topic.get("authorized_operations", _UNSTATED))
        coordinator = await connection.send(FindCoordinatorRequest(need.name, 0))
    if coordinator.error_code:  # any other means that no group has been made yet
        return list(need.rights) if coordinator.error_code == GroupAuthorizationFailedError.errno else []
    async with one_connection(settings, f"[{coordinator.host}]:{coordinator.port}") as connection:
        [(code, *_, allowed)] = (await connection.send(DescribeGroup(need.name))).groups
    return [] if code else _lacking(need, allowed)


def _lacking(need: Need, allowed: int) -> list[str]:
    return [] if allowed <= _UNSTATED else [right for right in need.rights if not allowed >> _BITS[right] & 1]
