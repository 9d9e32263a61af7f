"""Calls a function in a fresh process. Run as a program, this is that process."""

import signal
import sys
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

from sortal_model.errors import SortalError
from sortal_services.logs import configure_logs
from sortal_services.processes import python_child
from sortal_services.settings import Settings


def call_in_child[Value](
    settings: Settings,
    function: Callable[..., Value],
    *arguments: object,
    environment: Mapping[str, str] = {},
) -> Value:
    connection, child = python_child(__name__, environment)
    try:
        connection.send((settings, function, arguments))
        answer = connection.recv()
    except EOFError, ConnectionError:
        status = child.process.wait()
        hint = ", which often means too little memory" if status == -signal.SIGKILL else ""
        raise SortalError(f"its process ended with status {status}{hint}") from None
    finally:
        connection.close()
        child.stop(5)
    if isinstance(answer, SortalError):
        raise answer
    return answer


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that it tidies up
    parent = Connection(int(sys.argv[1]))
    given, called, given_arguments = parent.recv()
    configure_logs(given.log_format, given.log_level)
    try:
        result = called(*given_arguments)
    except (SortalError, OSError) as error:
        result = SortalError(str(error))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    parent.send(result)
