import asyncio
import json
import ssl
import time
from contextlib import ExitStack, closing

import httpx
import pytest
from confluent_kafka import admin

from sortal import SortalError
from sortal.commands.doctor import examine
from sortal_services.cache.client import RedisClient
from sortal_services.kafka.topics import create_topics
from sortal_services.settings import load_settings
from support.commands import TEXTS, UNSEEN, eventually, json_lines, run, write_rows
from support.loop import Loop, made_up
from support.secured import PASSWORD, SecuredKafka, SecuredRedis, basic, json_server, token
from support.stream import Stream, document

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, certificates):
    server = SecuredKafka(tmp_path_factory.mktemp("kafka"), certificates)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def stream(kafka, models, tmp_path):
    with closing(Stream(kafka.address, tmp_path, models)) as opened:
        yield opened


@pytest.fixture(scope="module")
def ways(kafka, certificates):
    tls = {"ssl_ca_location": certificates.ca}
    login = {"brokers": kafka.sasl, "sasl_username": "sortal", "sasl_password": PASSWORD, **tls}
    client = {"ssl_certificate_location": certificates.client, "ssl_key_location": certificates.key}
    return {
        "tls": {"brokers": kafka.tls, **tls},
        "mutual": {"brokers": kafka.mutual, "ssl_key_password": PASSWORD, **client, **tls},
        "plain": login,
        "scram-256": login | {"sasl_mechanism": "scram-sha-256"},
        "scram-512": login | {"sasl_mechanism": "SCRAM-SHA-512", "security_protocol": "sasl_ssl"},
        "callable": {
            "brokers": kafka.sasl,
            "sasl_oauthbearer_callable": "support.secured:signed_as_msk_does",
            **tls,
        },
    }


def variables(settings):
    return {f"SORTAL_{name.upper()}": str(value) for name, value in settings.items()}


def start_worker(stream, settings, **more):
    return stream.start_worker("--brokers", settings["brokers"], **settings, **more)


@pytest.mark.parametrize("way", ["tls", "mutual", "plain", "scram-256", "scram-512", "callable"])
def test_a_worker_labels_documents_over(way, ways, stream):
    stream.create().produce([document("1", TEXTS[0])])
    worker = start_worker(stream, ways[way])
    assert [result["id"] for result in stream.results(1)] == ["1"]
    eventually(lambda: stream.committed() == 1)
    assert PASSWORD not in worker.log_path.read_text()


def test_every_command_connects_with_secrets_from_files_and_shows_none(ways, stream, certificates, tmp_path):
    cache = SecuredRedis(tmp_path / "redis", certificates)
    cache.start()
    (secret := tmp_path / "secret").write_text(PASSWORD + "\n")
    settings = {name: value for name, value in ways["scram-512"].items() if name != "sasl_password"} | {
        "sasl_password_file": secret,
        "redis": f"rediss://{cache.address}",
        "redis_password_file": secret,
        "redis_ca_location": certificates.ca,
        "redis_certificate_location": certificates.client,
        "cache_timeout_ms": 2000,
    }
    loop, said = Loop(stream, tmp_path / "models"), []
    loop.train()

    def command(*words, status=0, **more):
        given = settings | {"prefix": stream.prefix, "models": loop.models, "log_level": "debug"} | more
        done = run(*words, env=variables(given), status=status)
        said.append(done.stdout + done.stderr)
        return done.stdout

    try:
        worker = start_worker(stream, settings)
        command("send", write_rows(tmp_path / "a.jsonl", UNSEEN[:3]))
        assert len(json_lines(command("tail", "--count", 3))) == 3
        eventually(lambda: RedisClient(load_settings(**settings)).server.dbsize() == 3)
        (fixes := tmp_path / "fixes.csv").write_text("text,label\n" + made_up("red", 1, 5)[0] + ",red\n")
        command("correct", fixes)
        assert command("retrain").startswith("v2")
        assert command("replay") == "nothing to resend\n"
        assert "created" in command("topics", "--create", prefix=f"{stream.prefix}-new")
        assert {finding["state"] for finding in json.loads(command("doctor", "--json"))} == {"ok"}
        assert json.loads(command("config", "--json"))["sasl_password"]["origin"] == "sasl_password_file"
        for wrong, cause in [
            ({"redis_password_file": fixes}, "'redis_password'"),
            ({"redis_ca_location": ""}, "verify"),
        ]:
            assert cause in command("doctor", status=1, **wrong)
    finally:
        cache.stop()
    assert PASSWORD not in "".join([*said, worker.log_path.read_text()])


def test_tokens_are_renewed_under_load_and_an_absent_provider_is_waited_out(kafka, stream, certificates):
    issued, is_down = [], False

    def provider(_, authorization, body):
        if is_down or (authorization, body) != (basic("worker"), "grant_type=client_credentials&scope=kafka"):
            return 503, {}
        issued.append(token(3))
        return 200, {"access_token": issued[-1], "expires_in": 3}

    with json_server(provider, certificates) as url:
        names = "token_endpoint_url", "client_id", "client_secret", "scope", "ca_location"
        given = zip(names, (url, "worker", PASSWORD, "kafka", certificates.ca), strict=True)
        settings = {f"sasl_oauthbearer_{name}": value for name, value in given}
        settings |= {"brokers": kafka.sasl, "ssl_ca_location": certificates.ca}
        worker = start_worker(stream.create(partitions=2), settings, session_timeout_seconds=10)
        for round_ in range(28):
            is_down = 14 <= round_ < 22
            stream.produce(document(f"{round_}-{n}", text) for n, text in enumerate(TEXTS[:50]))
            time.sleep(0.5)
            if round_ == 13:
                assert len(stream.read("results", 700, seconds=10)) == 700
        eventually(lambda: stream.committed() == 1400)
    assert len({result["id"] for result in stream.results()}) == 1400 and stream.read("dead-letters") == []
    log = worker.log_path.read_text()
    assert len(issued) > 4 and PASSWORD not in log and not any(each in log for each in issued)


@pytest.mark.parametrize(
    ("way", "change", "cause"),
    [
        ("tls", {"ssl_ca_location": None, "security_protocol": "SSL"}, "certificate is not trusted"),
        ("tls", {"brokers": "localhost:{tls}"}, "Hostname mismatch"),
        ("tls", {"brokers": "127.0.0.1:{plain}"}, "does not take SSL"),
        ("tls", {"ssl_ca_location": None}, "does not take PLAINTEXT"),
        ("tls", {"brokers": "127.0.0.1:{mutual}"}, "client certificate"),
        ("mutual", {"ssl_key_password": None}, "ssl_key_password"),
        ("plain", {"sasl_password": "wrong"}, "refuses these credentials"),
        ("callable", {"sasl_oauthbearer_callable": "support.secured:expired"}, "refuses the OAuth token"),
        ("callable", {"sasl_oauthbearer_callable": "support.secured:basic"}, "callable raised TypeError"),
    ],
)
def test_a_connection_that_fails_names_its_cause(way, change, cause, ways, kafka):
    ports = {"plain": kafka.port, "tls": kafka.tls.split(":")[1], "mutual": kafka.mutual.split(":")[1]}
    settings = ways[way] | {name: value and value.format(**ports) for name, value in change.items()}
    with pytest.raises(SortalError, match=cause):
        asyncio.run(create_topics(load_settings(**settings), 1))


def test_a_wrong_password_is_one_line(ways, models):
    settings = ways["scram-512"] | {"sasl_password": "wrong-" + PASSWORD, "models": models}
    [line] = run("worker", env=variables(settings), status=1).stderr.splitlines()
    assert "refuses these credentials" in line and PASSWORD not in line


def test_a_denied_write_commits_nothing_and_doctor_names_the_right(kafka, ways, stream, models):
    def allow(resource, name, operation):
        where = admin.ResourceType[resource], name, admin.ResourcePatternType.LITERAL
        rule = admin.AclBinding(
            *where, "User:sortal", "*", admin.AclOperation[operation], admin.AclPermissionType.ALLOW
        )
        with admin.AdminClient({"bootstrap.servers": kafka.address}) as client:
            client.create_acls([rule])[rule].result()

    stream.create()
    allow(
        "TOPIC", stream.topic("results"), "DESCRIBE"
    )  # once a resource has a rule, all else on it is denied
    worker = start_worker(stream, ways["plain"])
    stream.produce([document("1", TEXTS[0]), b"junk"])
    eventually(lambda: stream.topic("results") in worker.get("/readyz")[1])
    assert stream.committed() == 0
    eventually(
        lambda: (
            f'sortal_consumer_lag{{partition="0",topic="{stream.topic("documents")}"}} 2.0'
            in worker.get("/metrics")[1]
        )
    )

    allow("GROUP", f"{stream.prefix}.replay", "DESCRIBE")
    settings = load_settings(**ways["plain"], prefix=stream.prefix, models=str(models))
    results, group = eventually(
        lambda: len(bad := [each for each in examine(settings) if each.state != "ok"]) > 1 and bad
    )
    assert (
        results.state == "problem"
        and f"--operation DescribeConfigs --topic {stream.topic('results')}" in results.detail
    )
    assert group.state == "warning" and group.detail.startswith("Read is denied")

    allow("TOPIC", stream.topic("results"), "WRITE")
    eventually(lambda: stream.committed() == 2)
    assert (len(stream.results()), len(stream.read("dead-letters"))) == (1, 1)


def test_a_private_authority_that_python_would_refuse_is_trusted(ways, certificates, tmp_path):
    cache = SecuredRedis(tmp_path / "redis", certificates)
    cache.start()
    answer = {"access_token": token(), "schema": '"string"'}
    with json_server(lambda *_: (200, answer), certificates) as url, ExitStack() as stack:
        stack.callback(cache.stop)
        with pytest.raises(httpx.ConnectError, match="key usage"):
            httpx.get(url, verify=ssl.create_default_context(cafile=certificates.ca))
        names = "token_endpoint_url", "client_id", "client_secret", "ca_location"
        login = zip(names, (url, "worker", PASSWORD, certificates.ca), strict=True)
        settings = load_settings(
            **ways["tls"] | {"brokers": ways["plain"]["brokers"]},
            **{f"sasl_oauthbearer_{name}": value for name, value in login},
            redis=f"rediss://{cache.address}",
            redis_password=PASSWORD,
            redis_ca_location=certificates.ca,
            redis_certificate_location=certificates.client,
            format="avro",
            schema_registry_url=url,
            schema_registry_ca_location=certificates.ca,
        )
        working = {each.check.split()[0] for each in examine(settings) if each.state == "ok"}
    assert {"broker", "Redis", "Schema"} <= working


def test_the_right_to_write_idempotently_is_asked_for_and_checked(kafka, ways, stream):
    assert "IdempotentWrite" in run("topics").stdout
    assert "WriteDataIdempotently" in run("topics", "--msk").stdout
    denied = [
        admin.AclBinding(
            kind,
            name,
            admin.ResourcePatternType.LITERAL,
            "User:sortal",
            "*",
            operation,
            admin.AclPermissionType.DENY,
        )
        for kind, name, operation in (
            (admin.ResourceType.BROKER, "kafka-cluster", admin.AclOperation.IDEMPOTENT_WRITE),
            (admin.ResourceType.TOPIC, "*", admin.AclOperation.WRITE),
        )
    ]
    settings = load_settings(**ways["plain"], prefix=stream.create().prefix)

    def finding():
        return next(each for each in examine(settings) if each.check == "cluster kafka-cluster")

    assert finding().state == "ok"
    with admin.AdminClient({"bootstrap.servers": kafka.address}) as client:
        try:
            client.create_acls(denied)[denied[1]].result()
            eventually(lambda: finding().state == "problem")
            assert (
                "IdempotentWrite --cluster" in finding().detail
                and "WriteDataIdempotently" in finding().detail
            )
        finally:
            everything = [
                admin.AclBindingFilter(**{k: v for k, v in vars(each).items() if not k.endswith("_int")})
                for each in denied
            ]
            for deleted in client.delete_acls(everything).values():
                deleted.result()


def test_a_denied_transaction_commits_nothing_and_doctor_names_the_right(kafka, ways, stream, quick_models):
    def allow(operation):
        where = admin.ResourceType.TRANSACTIONAL_ID, f"{stream.prefix}:", admin.ResourcePatternType.PREFIXED
        rule = admin.AclBinding(*where, "User:sortal", "*", operation, admin.AclPermissionType.ALLOW)
        with admin.AdminClient({"bootstrap.servers": kafka.address}) as client:
            client.create_acls([rule])[rule].result()

    def finding():
        settings = load_settings(**ways["plain"], prefix=stream.prefix, delivery="exactly-once")
        return next(each for each in examine(settings) if each.check.startswith("transactional-id"))

    stream.create().produce([document("1", TEXTS[0])])
    allow(admin.AclOperation.DESCRIBE)
    eventually(lambda: finding().state == "problem")
    assert f"--transactional-id {stream.prefix}: --resource-pattern-type prefixed" in finding().detail
    worker = start_worker(stream, ways["plain"], ready=False, delivery="exactly-once", models=quick_models)
    assert "TransactionalIdAuthorizationFailed" in worker.await_event("not ready; retrying")["cause"]
    allow(admin.AclOperation.WRITE)
    assert stream.ids(1) == [1] and finding().state == "ok"
