"""One version, loaded with its parser and cache. Run as a program, it is a compute process."""

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from sortal_model.errors import SortalError, needs_whole_install, type_and_place
from sortal_model.runtime.model import Model, open_parser
from sortal_model.scoring.predictions import Predictions
from sortal_services.cache.parser import with_cache
from sortal_services.logs import configure_logs
from sortal_services.processes import settle_memory
from sortal_services.serving.blame import KNOWN_GOOD, ComputeFailure
from sortal_services.serving.codec import Answered, Batch, Codec
from sortal_services.settings import Settings


class Engine:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._resources, self._explain = ExitStack(), settings.explain
        try:
            self._model = Model(folder)
            self._parser = open_parser(folder, self._model.manifest, settings.parser_dir)
        except SortalError:
            raise
        except ModuleNotFoundError as error:
            raise needs_whole_install("this version", error) from None
        except Exception as error:
            raise SortalError(f"the model cannot be loaded: {type(error).__name__}: {error}") from error
        parses, sparing = self._model.manifest.recipe.parses, not self._model.manifest.parser.is_slow
        self._cached = (
            self._resources.enter_context(with_cache(self._parser, settings, self._model.counters, sparing))
            if parses
            else self._parser
        )
        self._codec = Codec(self._model.manifest, settings)

    def answer(self, batch: Batch) -> Answered:
        (counters := self._model.counters).clear()
        try:
            return *self._codec.answer(batch, self._predict, counters), counters.copy()
        except Exception as error:
            raise ComputeFailure(type_and_place(error)) from None  # its own message may quote the text

    def _predict(self, texts: Sequence[str]) -> Predictions:
        started = time.thread_time()
        if texts == KNOWN_GOOD:  # it must prove the parser too, so it is never read from the cache
            found = self._model.predict_by_every_stage(texts, self._parser, self._explain)
        else:
            found = self._model.predict(texts, self._cached, self._explain)
        self._model.counters["cpu_seconds"] = time.thread_time() - started
        return found

    def close(self) -> None:
        self._resources.close()


def serve(parent: Connection) -> None:
    """Answer each batch, or say why not, until the parent hangs up."""
    # A service manager signals every process at once, but the parent still needs this one to finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    folder, settings = parent.recv()
    configure_logs(settings.log_format, settings.log_level)
    try:
        engine = Engine(folder, settings)
    except SortalError as error:
        parent.send(ComputeFailure(str(error)))
        return
    settle_memory()
    with closing(engine):
        parent.send(None)
        while True:
            batch = parent.recv()
            try:
                predictions, *rest = engine.answer(batch)
                parent.send((replace(predictions, attribution=None), *rest))
            except ComputeFailure as failure:
                parent.send(failure)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
