"""Checks what a worker and a retraining job depend on, and says how to mend each."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Literal, NamedTuple

from sortal_model.errors import SortalError, needs_whole_install
from sortal_model.text.preparing import Refusal
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS
from sortal_services.kafka.clients import administration, trouble_with
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.rights import missing_rights, needs
from sortal_services.kafka.topics import Topics
from sortal_services.messages.fields import Fields, objects
from sortal_services.messages.readers import READ_BY_SCHEMA, CorrectionReader, DocumentReader, extra_for
from sortal_services.messages.text_columns import TextFieldSelector, describe_mismatch, find_missing_columns
from sortal_services.messages.types import Record, RegistryOutage, decode_body
from sortal_services.serving.pipeline import Pipeline
from sortal_services.serving.stored_columns import read_champion_columns
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

_NEWEST = 10  # records of each partition


class Finding(NamedTuple):
    state: Literal["ok", "warning", "problem"]  # only a problem stops a worker
    check: str
    detail: str


def examine(settings: Settings) -> Iterator[Finding]:
    checks: dict[str, Callable[[Settings], Iterator[Finding]]] = {
        "Kafka": _kafka,
        "Redis": _redis,
        "Schema Registry": _registry,
        "model store": _store,
        "text columns": _check_text_columns,
    }
    for name, check in checks.items():
        try:
            yield from check(settings)
        except Exception as error:  # whatever it is, the other checks still run
            yield Finding("problem", name, str(error) or type(error).__name__)


def _kafka(settings: Settings) -> Iterator[Finding]:
    async def advertised() -> list[str]:
        async with administration(settings) as admin:
            brokers = admin._client.cluster.brokers()  # any request would go to one of these, which may fail
        return [f"{f'[{each.host}]' if ':' in each.host else each.host}:{each.port}" for each in brokers]

    reachable = []
    for broker in asyncio.run(advertised()):
        if trouble := asyncio.run(trouble_with(settings, broker)):
            advice = "the cluster gives this address, so it must be reachable too; check advertised.listeners"
            yield Finding("problem", f"broker {broker}", f"{trouble.partition(';')[0]}: {advice}")
        else:
            reachable.append(broker)
            yield Finding("ok", f"broker {broker}", settings.protocol)
    for need in needs(settings) if reachable else []:
        missing = asyncio.run(missing_rights(settings, reachable[0], need))
        state: Literal["warning", "problem"] = "warning" if need.only_for else "problem"
        check = f"{need.resource} {need.name}" + (f", for {need.only_for}" if need.only_for else "")
        if missing is None:
            if need.only_for != "replay":  # which uses the workers' topics
                yield Finding(
                    state, check, "it does not exist; run `sortal topics --create`, or set --prefix"
                )
        elif missing:
            operations = " ".join(f"--operation {right}" for right in missing)
            grant = (
                f"run `kafka-acls.sh --add --allow-principal User:NAME {operations} {need.for_kafka_acls}`"
            )
            on_msk = f"on Amazon MSK with IAM, allow {', '.join(need._replace(rights=missing).on_msk)}"
            yield Finding(
                state, check, f"{', '.join(missing)} is denied; have an administrator {grant}, or, {on_msk}"
            )
        else:
            yield Finding("ok", check, ", ".join(need.rights))


def _redis(settings: Settings) -> Iterator[Finding]:
    if settings.redis is None:
        yield Finding("ok", "Redis", "not set, so parses are not cached")
        return
    import redis

    from sortal_services.cache.client import PROBE_KEYS, RedisClient

    with closing(RedisClient(settings)) as client:
        try:
            client.get(PROBE_KEYS)
            if refusal := client.put(dict.fromkeys(PROBE_KEYS, b""), seconds=10):
                raise refusal
        except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
            is_login = isinstance(error, redis.AuthenticationError)
            advice = (
                "'redis_username' and 'redis_password'"
                if is_login
                else "--redis, rediss:// for TLS, redis+sentinel:// for Sentinel, and 'redis_ca_location'"
            )
            # A server that does not know a command quotes its arguments.
            yield Finding(
                "problem", "Redis", f"{str(error).partition(', with args')[0].rstrip('.')}; check {advice}"
            )
            return
        try:
            memory = client.server.info("memory")
        except redis.RedisError:  # a managed Redis may hide this
            memory = {}
    if memory.get("maxmemory") == 0 or memory.get("maxmemory_policy") == "noeviction":
        yield Finding(
            "warning", "Redis", "it can fill up; set maxmemory, and maxmemory-policy to allkeys-lru"
        )
    else:
        yield Finding("ok", "Redis", f"{'the cluster' if client.is_cluster else 'it'} takes reads and writes")


def _registry(settings: Settings) -> Iterator[Finding]:
    if (
        not (read := {settings.format, settings.corrections_format} & READ_BY_SCHEMA)
        and settings.results_format == "json"
    ):
        return

    with extra_for(min(read, default=settings.results_format)):
        from sortal_services.messages.registry import Registry
    Registry(settings).check()
    topics = Topics.of(settings)
    documents, corrections = DocumentReader(settings), CorrectionReader(settings)
    for topic in (*topics.documents, topics.corrections):
        decoder = corrections if topic == topics.corrections else documents
        try:
            # Their schemas may refer to subjects, which takes another right.
            for record in asyncio.run(_read_newest_records(settings, topic)) if decoder.may_wait else []:
                decoder.read(record)
        except RegistryOutage:
            raise
        except SortalError:  # Kafka's own checks have said why
            continue
    yield Finding("ok", "Schema Registry", "it answers, and gives the schemas of the newest records")


async def _read_newest_records(settings: Settings, topic: str) -> list[Record]:
    async with open_topic(settings, topic) as reader:
        offsets = {partition: held[-_NEWEST:] for partition, held in reader.held.items()}
        return [record async for records in reader.read(offsets) for record in records]


def _check_text_columns(settings: Settings) -> Iterator[Finding]:
    """Compare the champion's text columns with `text_field` or, if that is not set, with the newest documents."""
    try:
        stored_columns = read_champion_columns(settings)
    except SortalError, OSError:  # the model store's check has said why
        return
    if stored_columns == DEFAULT_TEXT_COLUMNS or settings.format == "text":
        return
    selector = TextFieldSelector(settings.explicit_text_field, stored_columns)
    if settings.explicit_text_field:
        selections, advice = {selector.accepted_paths}, "name the same columns in 'text_field', or unset it"
    else:
        selections = set(map(selector.select, _read_newest_fields(settings)))
        advice = "send those fields, or the same text joined in `text`, or set 'text_field'"
    findings = []
    for selection in sorted(selections):
        if not selection:
            detail = f"a recent document has no field {' or '.join(selector.accepted_paths)}"
            findings.append(Finding("warning", "text columns", f"{detail}; {advice}"))
        elif mismatch := describe_mismatch(selection, stored_columns):
            # Another name may hold the same text, but a subset of the columns cannot.
            missing_count = len(find_missing_columns(selection, stored_columns))
            is_subset = missing_count > 0 and missing_count + len(selection) == len(stored_columns)
            is_in_all_documents = len(selections) == 1
            state: Literal["warning", "problem"] = (
                "problem" if is_subset and is_in_all_documents else "warning"
            )
            findings.append(Finding(state, "text columns", f"{mismatch}; {advice}"))
    yield from findings or [Finding("ok", "text columns", " + ".join(stored_columns))]


def _read_newest_fields(settings: Settings) -> Iterator[Fields]:
    with suppress(SortalError):  # Kafka's and the registry's checks have said why
        reader = DocumentReader(settings)
        for topic in Topics.of(settings).documents:
            for record in asyncio.run(_read_newest_records(settings, topic)):
                value = reader.unframed(record)
                if not isinstance(value, Refusal) and not isinstance(
                    fields := decode_body(value, objects), Refusal
                ):
                    yield fields


def _store(settings: Settings) -> Iterator[Finding]:
    store = ModelStore(settings)
    store.storage.check_reachable()
    version = store.open(None)
    Pipeline(version, settings.model_copy(update={"redis": None})).close()
    yield Finding("ok", "model store", f"the champion {version.name} is whole, loads and answers")
    try:
        from sortal_training.examples.current import current_examples
        from sortal_training.examples.database import Database

        store.check_writable()
        Database(store).run(lambda db: current_examples(db, store, version.name, settings))
    except ModuleNotFoundError as error:
        yield Finding("warning", "model store, for retrain", str(needs_whole_install("retraining", error)))
    except (SortalError, OSError) as error:
        yield Finding("warning", "model store, for retrain", str(error))
    else:
        yield Finding("ok", "model store, for retrain", "it can be written, and has the champion's examples")
