"""On PYTHONPATH, this makes a compute process misbehave on marked texts, or while a switch file exists."""

import os
import sys
import time
from pathlib import Path

if "sortal_services.serving.engine" in sys.orig_argv:
    from sortal_model.runtime.exported import ExportedNetwork

    switches = Path(os.environ["FAULT_SWITCHES"])
    score, load = ExportedNetwork.score, ExportedNetwork.__init__

    def faulty_score(self, parses, *activations):
        text = " ".join(parses.words.texts)
        if "POISON" in text or (switches / "fail-all").exists():
            raise RuntimeError(f"cannot handle {text}")
        if "CRASH" in text:
            os._exit(9)
        while "HANG" in text or ("STALL" in text and (switches / "stall").exists()):
            (switches / "stalled").touch()
            time.sleep(0.05)
        return score(self, parses, *activations)

    def slow_load(self, *args):
        while (switches / "load-slowly").exists():
            (switches / "loading").touch()
            time.sleep(0.05)
        load(self, *args)

    ExportedNetwork.score, ExportedNetwork.__init__ = faulty_score, slow_load

if (Path(os.environ["FAULT_SWITCHES"]) / "offline").exists():

    def stay_on_this_machine(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", None):
            (Path(os.environ["FAULT_SWITCHES"]) / "went-online").touch()
            raise OSError("there is no internet")

    sys.addaudithook(stay_on_this_machine)
