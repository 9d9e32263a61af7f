import http.client
import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import msgspec
import psutil
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from sortal_worker.openapi import build_description
from support.commands import TEXTS, eventually, run
from support.stream import Stream

TOKEN = "a-token-of-some-length"
LARGE_DOCUMENT = json.dumps({"text": "hi", "metadata": "x" * 8_000_000}).encode()  # its result is as large


@pytest.fixture
def serve(request, tmp_path):
    """No broker is at its address."""
    stream = Stream("127.0.0.1:1", tmp_path, None)

    def start(models=None, **settings):
        models = models or request.getfixturevalue("models")
        server = stream.start_worker(command="serve", models=models, **settings)
        server.client = httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, timeout=60)
        server.post, server.switch = (
            lambda value, **more: server.client.post("/classify", json=value, **more),
            stream.switch,
        )
        return server

    yield start
    stream.close()


def test_it_gives_the_results_that_python_does_to_callers_who_share_batches(serve, classifier):
    server, texts = serve(), TEXTS[:120]
    with ThreadPoolExecutor(30) as pool:
        answers = list(
            pool.map(lambda n: server.post({"id": n, "text": texts[n], "metadata": [n]}).json(), range(120))
        )
    for n, (answer, expected) in enumerate(zip(answers, classifier.classify(texts), strict=True)):
        assert (answer["id"], answer["metadata"], answer["label"]) == (str(n), [n], expected.label)
        assert answer["scores"] == pytest.approx(expected.scores, abs=1e-3)
        assert answer.keys() == {*msgspec.to_builtins(expected), "metadata"}
    metrics = server.metrics()
    assert metrics["http_responses_total", "200"] == metrics["documents_total", "result"] == 120
    assert metrics["batch_size_count",] < 120
    validate(server.client.get("/openapi.json").json())
    assert server.get("/readyz")[0] == 200 and server.stop() == 0
    assert texts[0] not in server.log_path.read_text()


def test_bad_documents_fail_alone_and_bad_requests_are_refused(serve, quick_models):
    server = serve(models=quick_models)
    answers = server.post([{"text": TEXTS[0]}, {"id": "b", "text": " "}, 7, {"text": TEXTS[1]}]).json()
    assert [(each["id"], each.get("cause")) for each in answers] == [
        ("1", None),
        ("b", "blank"),
        ("3", "wrong-shape"),
        ("4", None),
    ]
    many = server.post([{"text": f"{TEXTS[n % 300]} {n}"} for n in range(10_000)]).json()
    assert [each["id"] for each in many] == [str(n + 1) for n in range(10_000)]
    assert server.post([]).json() == []
    for body, status, cause in (
        (b"", 400, "blank"),
        (b"{", 400, "not-json"),
        (b"[{]", 400, "not-json"),
        (b'{"text": "\xff"}', 400, "not-utf-8"),
        (b"[" * 100_000, 400, "too-deep"),
        (json.dumps({"text": "a " * 300_000}), 413, "too-large"),
        (json.dumps([{"text": "a"}] * 10_001), 413, "too-large"),
        (b" " * (9 << 20), 413, "too-large"),
        (iter([b" " * (1 << 20)] * 9), 413, "too-large"),
    ):
        response = server.client.post("/classify", content=body)
        assert (response.status_code, response.json()["cause"]) == (status, cause)
    assert server.client.post("/classify", content=b'\xef\xbb\xbf [{"text": "hi"}]').json()[0]["label"]
    assert server.post({"text": "hi"}, headers={"Origin": "https://elsewhere.example"}).status_code == 403
    assert server.post({"text": "hi"}, headers={"Host": "elsewhere.example"}).status_code == 403

    run("models", "promote", "v2", "--models", quick_models)
    eventually(lambda: server.post({"text": TEXTS[0]}).json()["model"] == "v2")


def test_beyond_loopback_it_needs_a_token(serve, quick_models):
    assert (
        "SORTAL_SERVE_TOKEN" in run("serve", "--http", "0.0.0.0:0", "--models", quick_models, status=1).stderr
    )
    server = serve(models=quick_models, serve_token=TOKEN)
    for authorization, status in (
        ("", 401),
        ("Bearer wrong", 401),
        (f"Bearer {TOKEN}", 200),
        (f"bearer {TOKEN}", 200),
        (f"BEARER  {TOKEN}", 200),
        (f"Bearer {TOKEN.upper()}", 401),
        (f"Basic {TOKEN}", 401),
        (TOKEN, 401),
    ):
        assert (
            server.post(
                {"text": "hi"}, headers={"Authorization": authorization, "Host": "sortal.internal"}
            ).status_code
            == status
        )
    assert server.get("/readyz")[0] == 200
    assert server.metrics()["ready", "serve"] == 1  # the alert rules select by this label


def test_it_answers_429_when_full_and_frees_the_room_of_a_caller_who_hangs_up(serve):
    server = serve(batch_words=100)
    server.switch("stall").touch()
    body = json.dumps([{"text": f"STALL {text}"} for text in TEXTS]).encode()
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        caller.sendall(
            b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        eventually(server.switch("stalled").exists)
        response = server.post({"text": "hi"})
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    eventually(lambda: server.post([]).status_code == 200)
    server.switch("stall").unlink()
    assert server.post({"text": "hi"}).status_code == 200
    assert server.metrics()["documents_total", "result"] < len(TEXTS) / 2


def test_a_model_that_fails_is_503_until_it_mends_and_blames_no_document(serve):
    server = serve()
    assert server.post({"text": "POISON"}).status_code == 422
    server.switch("fail-all").touch()
    assert server.post({"text": "hi"}).status_code == server.get("/readyz")[0] == 503
    server.switch("fail-all").unlink()
    eventually(lambda: server.get("/readyz")[0] == 200)


def test_a_request_that_has_begun_is_answered_before_the_server_stops(serve):
    server = serve()
    server.switch("stall").touch()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.post, {"text": "STALL"})
        eventually(server.switch("stalled").exists)
        stopped = pool.submit(server.stop)
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)))
        server.switch("stall").unlink()
        assert (answer.result().status_code, stopped.result()) == (200, 0)


def send_request(server, body, content_length=None):
    """Return a socket that has sent `body` to POST /classify. Its small receive buffer blocks a large response."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
    client.settimeout(60)
    client.connect(("127.0.0.1", server.port))
    head = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    client.sendall(head % (content_length or len(body)) + body)
    return client


def read_response_head(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def start_shutdown(server):
    assert server.get("/livez")[0] == 200  # the server has read everything that was sent before this
    server.child.process.send_signal(signal.SIGTERM)

    def is_listener_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    eventually(is_listener_closed)


def test_transfers_in_progress_at_sigterm_complete(serve, quick_models):
    server, body = serve(models=quick_models), b'{"id": "t-17", "text": "I was charged twice"}'
    with (
        send_request(server, body[:20], len(body)) as uploader,
        send_request(server, LARGE_DOCUMENT) as downloader,
        closing(read_response_head(downloader)) as download,
    ):
        start_shutdown(server)
        uploader.sendall(body[20:])
        with closing(read_response_head(uploader)) as response:
            assert (response.status, response.headers["Connection"]) == (200, "close")
            assert json.load(response)["id"] == "t-17"
        assert json.load(download)["metadata"] == json.loads(LARGE_DOCUMENT)["metadata"]
        assert server.child.process.wait(15) == 0  # before `drain_seconds`, with both sockets still open


def test_a_stalled_upload_delays_shutdown_only_for_drain_seconds(serve, quick_models):
    server = serve(models=quick_models, drain_seconds=0.5)
    with send_request(server, b'{"text": ', 100) as uploader:
        start_shutdown(server)
        assert server.child.process.wait(15) == 0
        assert uploader.recv(1) == b""


def test_unread_responses_count_towards_the_memory_limit(serve, quick_models):
    server, statuses = serve(models=quick_models), []
    with ExitStack() as stack:
        for _ in range(12):
            client = stack.enter_context(send_request(server, LARGE_DOCUMENT))
            statuses.append(stack.enter_context(closing(read_response_head(client))).status)
        assert statuses == [200] * 8 + [429] * 4  # eight responses of 8 MB fit in 64 MiB
    eventually(lambda: server.client.post("/classify", content=LARGE_DOCUMENT).status_code == 200)


def test_idle_connections_do_not_retain_their_last_response(serve, quick_models):
    server = serve(models=quick_models)
    process, resident_bytes = psutil.Process(server.child.process.pid), []
    with ExitStack() as stack:
        for _ in range(30):
            client = stack.enter_context(send_request(server, LARGE_DOCUMENT))
            with closing(read_response_head(client)) as response:
                assert len(response.read()) > 8_000_000
            resident_bytes.append(process.memory_info().rss)
    assert resident_bytes[-1] - resident_bytes[0] < 64 << 20  # the responses total 240 MB


def test_a_client_that_stops_reading_is_disconnected_after_the_timeout(serve, quick_models):
    script = (
        "import sortal.main, sortal_worker.endpoint as e; e._TRANSFER_TIMEOUT_SECONDS = 1; sortal.main.main()"
    )
    server = serve(models=quick_models, program=[sys.executable, "-c", script])
    with send_request(server, LARGE_DOCUMENT) as client, closing(read_response_head(client)) as response:
        process = psutil.Process(server.child.process.pid)
        eventually(lambda: client.getsockname() not in [peer.raddr for peer in process.net_connections()], 20)
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    assert server.post({"text": "hi"}).status_code == 200 and server.stop() == 0
    assert "Traceback" not in server.log_path.read_text()


def test_an_invalid_array_item_fails_alone_and_keeps_its_id(serve, quick_models):
    server = serve(models=quick_models)

    def classify_items(*items):
        response = server.client.post("/classify", content=b"[ %b ]" % b" ,\n".join(items))
        assert response.status_code == 200, response.text
        return [(answer["id"], answer.get("cause")) for answer in response.json()]

    valid_item = '{"id": 2, "text": "café, [closed]"}'.encode()
    for item, cause in (
        (b'{"id": "x", "text": 5}', "wrong-shape"),
        (b'{"id": "x", "body": "hi"}', "wrong-shape"),
        (b'{"id": "x", "text": "caf\xe9"}', "not-utf-8"),
        (b'{"id": "x", "text": NaN}', "not-json"),
        (b'{"id": "x", "text": "caf\xe9", "metadata": -Infinity}', "not-utf-8"),
        (b'{"id": "x", "text": "hi", "metadata": %b}' % (b"[" * 200 + b"]" * 200), "too-deep"),
        (b'{"id": "x", "text": "hi", "metadata": %b}' % (b"[" * 99 + b"]" * 99), None),
        (b'{"id": "x", "text": "hi \\ud83d"}', None),
    ):
        assert classify_items(valid_item, item, valid_item) == [("2", None), ("x", cause), ("2", None)]
    assert classify_items(valid_item, b"7", b'{"id": [1], "text": "hi"}', b'{"id": 0, "text": null}') == [
        ("2", None),
        ("#2", "wrong-shape"),
        ("3", "wrong-shape"),
        ("0", "wrong-shape"),
    ]
    ids = [id for id, _ in classify_items(b'{"text": "hi"}', b'{"id": 1, "text": "hi"}', b'{"id": "#1"}')]
    assert ids == ["##1", "1", "#1"]
    assert server.post({"id": "x", "text": 5}).json()["id"] == "x"
    # Unescaped quotes move the item boundaries, so no result could be matched to its document.
    response = server.client.post("/classify", content=b'[{"text": "5" disk"}, {"text": "3" disk"}, {}]')
    assert (response.status_code, response.json()["cause"]) == (400, "not-json")


def test_the_openapi_description_agrees_with_the_server_on_configured_fields(serve, quick_models):
    server = serve(models=quick_models, text_field="subject,ticket.comments.0.body", id_field="ticket.key")
    description = server.client.get("/openapi.json").json()
    validate(description)
    validator = Draft202012Validator(description["components"]["schemas"]["Document"])
    for document, is_valid in (
        ({"subject": "hi"}, True),
        ({"subject": None, "ticket": {"key": 7, "comments": [{"body": "hi"}]}}, True),
        ({"ticket.comments.0.body": "hi"}, True),
        ({"text": "hi"}, False),
        ({"ticket": {"key": 7}}, False),
        ({"subject": ["hi"]}, False),
        ({"subject": "hi", "ticket": {"key": [7]}}, False),
    ):
        assert validator.is_valid(document) == server.post(document).is_success == is_valid, document
    assert server.post([{"ticket": {"key": "t-17"}}]).json()[0]["id"] == "t-17"


def test_the_default_openapi_description_requires_text():
    schema = build_description(False, ["text"], "id")["components"]["schemas"]["Document"]
    assert (schema["required"], list(schema["properties"])) == (["text"], ["text", "id", "metadata"])
