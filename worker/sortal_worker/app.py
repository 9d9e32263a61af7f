"""Puts the Faust app together and runs it."""

import asyncio
import os
import signal
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import faust
import mode
import structlog
from faust.app.base import BootStrategy

from sortal_services.kafka.commit_metadata import CHAMPION
from sortal_services.kafka.consumer import workers_group
from sortal_services.kafka.topics import Topics, require_topics
from sortal_services.listening import listen
from sortal_services.processes import settle_memory
from sortal_services.serving.champion import Follower
from sortal_services.serving.pipeline import available_cores
from sortal_services.serving.shadow import Shadow
from sortal_services.settings import Settings
from sortal_services.tasks import loudly
from sortal_worker import backlog
from sortal_worker.driver import Shared, Transport
from sortal_worker.flow import SLICES_A_BATCH, Flow, Observers
from sortal_worker.guarantees import AtLeastOnce, ExactlyOnce
from sortal_worker.ledger import Ledger
from sortal_worker.metrics import Metrics, with_probes
from sortal_worker.partitions import Bounds
from sortal_worker.status import Status
from sortal_worker.tracing import tracing

log = structlog.get_logger()

_COMMIT_INTERVAL = 1.0
_PROGRESS_INTERVAL = 10.0
_BROKER_CHECK_INTERVAL, _END_CHECK_INTERVAL = 5.0, 0.5
_SECONDS_TO_DISCONNECT = 8


def run_worker(settings: Settings, version: str | None = None, exit_at_end: bool = False) -> None:
    """Serves the champion, or else `version`, until SIGTERM or Ctrl-C. It ends in SystemExit or SortalError.

    With `exit_at_end`, the exit status is 0 only if the group reached the end.
    """
    topics = Topics.of(settings)
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    status, processes = Status(topics.documents), settings.processes or available_cores()
    with ExitStack() as stack:
        follower = stack.enter_context(closing(Follower(settings, processes, version)))
        loop.run_until_complete(require_topics(settings, topics.for_workers))
        bounds = loop.run_until_complete(_bounds(settings, exit_at_end))
        pipeline, ledger = follower.pipeline, Ledger()
        log.info(
            "model loaded",
            model=follower.model,
            recipe=pipeline.version.manifest.recipe.name,
            processes=processes,
        )
        guarantee = (ExactlyOnce if settings.delivery == "exactly-once" else AtLeastOnce)(
            settings, ledger, status
        )
        shared = Shared(
            settings,
            ledger,
            status,
            lambda: max(1, pipeline.batch_words // SLICES_A_BATCH),
            guarantee,
            bounds,
            backlog.CLIENT_ID if version else "sortal",
            f"{version}@{pipeline.version.digest}" if version else CHAMPION,
            loop.create_future(),
        )
        shadow = None if version else stack.enter_context(closing(Shadow(settings, lambda: follower.model)))
        metrics = Metrics(status, follower, shadow)
        observers = Observers(metrics if settings.http else None, shadow, stack.enter_context(tracing()))
        backlog_group = settings.workers_group if version else None
        flow = Flow(settings, pipeline, guarantee, ledger, status, observers, backlog_group)
        app = _build_app(
            shared, topics.documents, flow, stack.enter_context(tempfile.TemporaryDirectory()), loop
        )
        service = _FlowService(flow, shared, loop)
        if settings.http:
            service.probes = loop.run_until_complete(listen(with_probes(status, metrics), settings.http))
        # Services given here start before the app and stop after it, so work in flight can finish.
        worker = _Worker(app, service, loop=loop, override_logging=False, quiet=True)
        worker.spinner = None
        if exit_at_end:
            app.timer(_END_CHECK_INTERVAL)(worker.stop_if_done)
        shared.refusal.add_done_callback(lambda _: worker.begin_shutdown())
        settle_memory()
        try:
            worker.execute_from_commandline()
        except SystemExit as system_exit:
            if shared.refusal.done():
                raise shared.refusal.result() from None
            if exit_at_end and worker.stop_signal and not system_exit.code:
                log.error("stopped before the end of the backlog; run the same command to continue")
                raise SystemExit(128 + worker.stop_signal) from None
            raise


async def _bounds(settings: Settings, exit_at_end: bool) -> Bounds:
    is_late = settings.start == "latest" and (await workers_group(settings)).has_run
    ends = await backlog.ends_of(settings, Topics.of(settings).documents) if exit_at_end else None
    return Bounds("earliest" if is_late else settings.start, ends)


class _NoProducer(BootStrategy):
    enable_kafka_producer = False  # ours can tell which records were accepted
    enable_web = False


class _App(faust.App):
    BootStrategy = _NoProducer


def _build_app(
    shared: Shared, topics: Sequence[str], flow: Flow, scratch: str, loop: asyncio.AbstractEventLoop
) -> _App:
    app = _App(
        "sortal",
        loop=loop,
        datadir=scratch,
        # Without a prefix, variables such as APP_VERSION and BROKER_URL would override these settings.
        env_prefix="SORTAL_FAUST_",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        broker_commit_interval=_COMMIT_INTERVAL,
        stream_buffer_maxsize=4 * SLICES_A_BATCH,
        stream_recovery_delay=0,
    )
    app.transport = Transport([app.conf.broker[0]], app, loop=loop)
    app.transport.shared = shared

    async def classify(stream: Any) -> None:
        async for stand_in in stream:
            await flow.accept(stand_in.slice)

    async def begin(*_: object, **__: object) -> None:
        await app.consumer.begin()

    async def check_brokers(*_: object) -> None:
        await loudly(app.consumer.check_brokers())

    app.agent(app.topic(*topics, key_serializer="raw", value_serializer="raw"))(classify)
    app.on_partitions_assigned.connect(begin)
    app.timer(_BROKER_CHECK_INTERVAL)(check_brokers)
    app.finalize()
    return app


class _FlowService(mode.Service):
    """An error in one of its tasks ends the worker, with nothing more committed."""

    def __init__(self, flow: Flow, shared: Shared, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop=loop)
        self.probes: Any = None
        self._flow, self._guarantee, self._status = flow, shared.guarantee, shared.status
        self._tasks_of_ours: list[asyncio.Future[None]] = []

    async def on_start(self) -> None:
        work = self._flow.submit_arrivals(), self._flow.deliver_answers(), self._log_progress()
        self._tasks_of_ours = [self.add_future(loudly(each)) for each in work]

    async def on_stop(self) -> None:
        for task in self._tasks_of_ours:
            task.cancel()
        await self._guarantee.close()
        if self.probes:
            await self.probes.cleanup()
        log.info("stopped", **self._status.counts)

    async def _log_progress(self) -> None:
        logged = self._status.counts.copy()
        while True:
            await asyncio.sleep(_PROGRESS_INTERVAL)
            if self._status.counts != logged:
                logged = self._status.counts.copy()
                log.info("progress", **logged)


class _Worker(faust.Worker):
    _leaving: asyncio.Task[None] | None = None
    stop_signal: int | None = None  # the signal that began the shutdown, if one did

    def install_signal_handlers(self) -> None:
        # Faust would also open a debugger on SIGUSR2.
        for number in (signal.SIGINT, signal.SIGTERM):
            self.loop.add_signal_handler(number, self.begin_shutdown, number)

    async def stop_if_done(self, *_: object) -> None:
        if self._leaving is None and await loudly(self.app.consumer.is_done()):
            self.begin_shutdown()

    def begin_shutdown(self, stop_signal: int | None = None) -> None:
        if self._leaving is None:
            self.stop_signal = stop_signal
            log.info("stopping")
            # The Kafka client waits without end to say goodbye to a broker that is down.
            seconds = self.app.transport.shared.settings.drain_seconds + _SECONDS_TO_DISCONNECT
            backstop = threading.Timer(seconds, _abandon)
            backstop.daemon = True
            backstop.start()
            self._leaving = self.loop.create_task(self._leave())

    async def _leave(self) -> None:
        try:
            if self.app.consumer.connected:
                await self.app.consumer.leave()
        finally:
            self._on_sigterm()


def _abandon() -> None:
    log.error("could not stop in good order; what is uncommitted will be read again")
    os._exit(1)
