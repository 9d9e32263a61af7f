"""Where to go on from a saved position. Workers, retraining, replay and the dashboard share this rule."""

from typing import NamedTuple


class Position(NamedTuple):
    offset: int  # of the next record to read
    topic_id: str = ""  # CLUSTER/TOPIC; empty where the brokers give none


class Resumption(NamedTuple):
    offset: int
    expired: int = 0  # offsets that Kafka dropped before they were read
    starts_over: bool = False  # the saved offset means nothing in the partition as it now is

    @property
    def loss(self) -> str | None:
        if self.starts_over:
            return "the topic was made again or cut short; what was unread in it is lost"
        return f"{self.expired:,} records were removed before they were read" if self.expired else None


def is_made_again(saved_id: str, topic_id: str) -> bool:
    """An id from another cluster proves nothing: MirrorMaker translates offsets, and copies what is saved with them."""
    (saved_cluster, _, saved_topic), (cluster, _, topic) = saved_id.rpartition("/"), topic_id.rpartition("/")
    return bool(cluster) and saved_cluster == cluster and saved_topic != topic


def resume(saved: Position, held: range, topic_id: str) -> Resumption:
    """Never past a record that is held and may be unread."""
    if is_made_again(saved.topic_id, topic_id) or saved.offset > held.stop:
        return Resumption(held.start, starts_over=True)
    return Resumption(max(saved.offset, held.start), expired=max(0, held.start - saved.offset))
