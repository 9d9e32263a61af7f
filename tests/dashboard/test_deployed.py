"""The dashboard as a company runs it: a store on S3, a cluster with TLS and SASL, and a TLS proxy in front."""

import asyncio
import ssl
import threading
import uuid
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

import pytest
from playwright.sync_api import expect

from sortal.local.server import LOOPBACK
from support.dashboard import Dashboard
from support.loop import Loop, examples, made_up
from support.secured import PASSWORD, SecuredKafka
from support.stream import Stream, document

TOKEN = "a token of some length"
PROXY_HOST = "sortal.localhost"  # a browser takes any such name for loopback


@contextmanager
def tls_proxy(certificates, port):
    """Yields its own port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)

    async def forward(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(forward(reader, far_writer), forward(far_reader, writer))

    async def serve():
        server = await asyncio.start_server(connect, LOOPBACK, 0, ssl=context)
        own_port.set_result(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(done.wait)
        server.close()

    own_port, done = Future(), threading.Event()
    (thread := threading.Thread(target=asyncio.run, args=[serve()], daemon=True)).start()
    try:
        yield own_port.result(10)
    finally:
        done.set()
        thread.join()


@pytest.mark.slow
def test_review_and_promotion_work_through_all_three(s3_server, certificates, tmp_path, new_page, apart):
    (kafka := SecuredKafka(tmp_path / "kafka", certificates)).start()
    login = {
        "ssl_ca_location": certificates.ca,
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_username": "sortal",
        "sasl_password": PASSWORD,
    }
    try:
        with closing(Stream(kafka.address, tmp_path, None)) as stream:
            loop = apart(Loop, stream, f"s3://tests/{uuid.uuid4().hex}")
            for each in (50, 60):
                apart(loop.train, examples(each=each))
            stream.start_worker(models=loop.models)
            apart(stream.produce, [document("1", text := made_up("red", 1, seed=5)[0])])
            flags = [*loop.flags, "--brokers", kafka.sasl]
            with (
                closing(
                    Dashboard(flags, dashboard_token=TOKEN, dashboard_hosts=PROXY_HOST, **login)
                ) as dashboard,
                tls_proxy(certificates, dashboard.port) as port,
            ):
                page = new_page(ignore_https_errors=True)
                assert page.goto(f"https://other.localhost:{port}/").status == 403
                page.goto(f"https://{PROXY_HOST}:{port}/#review")
                page.get_by_label("Token").fill(TOKEN)
                page.keyboard.press("Enter")
                expect(page.locator(".document")).to_have_text(text)
                page.keyboard.type("/blue\n")
                expect(page.locator("#toast")).to_have_text("Sent: blue")
                page.get_by_role("link", name="Labels").click()
                expect(page.get_by_role("checkbox", name="green")).to_be_visible()
                page.get_by_role("button", name="Retrain now").click()
                expect(page.get_by_text("has asked for a run")).to_be_visible()
                page.get_by_role("link", name="Models").click()
                page.get_by_role("button", name="Promote v2").click()
                expect(page.locator("#champion")).to_have_text("champion v2")
                page.get_by_role("link", name="Live", exact=True).click()
                expect(page.get_by_text("for 1 worker")).to_be_visible()
                expect(page.locator("#trouble")).to_be_hidden()
            assert loop.store.champion() == "v2" and b"blue" in apart(stream.read, "corrections", 1)[0].value
    finally:
        kafka.stop()
