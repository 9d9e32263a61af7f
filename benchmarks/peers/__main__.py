"""Serves a peer from Kafka with librdkafka: large batches, and a commit after the brokers have the results.

Arguments: the peer, its folder, brokers, prefix.
"""

import importlib
import sys
from pathlib import Path

import msgspec
from confluent_kafka import Consumer, Producer

from sortal_services.processes import settle_memory


def serve(classify, brokers: str, prefix: str) -> None:
    group = {"group.id": prefix, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": brokers, **group})
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    consumer.subscribe([f"{prefix}.documents"])
    results = f"{prefix}.results"
    while True:
        if records := consumer.consume(1000, timeout=0.05):
            documents = [msgspec.json.decode(record.value()) for record in records]
            answers = classify([document["text"] for document in documents])
            for record, document, label, confidence in zip(records, documents, *answers, strict=True):
                result = {"id": document["id"], "label": label, "confidence": confidence}
                producer.produce(results, msgspec.json.encode(result), record.key())
            producer.flush()
            consumer.commit()


name, folder, *place = sys.argv[1:]
peer = importlib.import_module(f"peers.{name}")
classify = peer.load(Path(folder))
settle_memory()  # as our own processes do
getattr(peer, "serve", serve)(classify, *place)
