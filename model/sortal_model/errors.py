import traceback
from pathlib import Path


class SortalError(Exception):
    """A problem that the user can mend. The message names the cause and needs no traceback."""


def cause_of(error: BaseException) -> str:
    """For a log. An unforeseen error's message may quote a document, so it gives only its type and place."""
    if isinstance(error, SortalError | OSError):
        return str(error) or type(error).__name__
    return type_and_place(error)


def type_and_place(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def needs_whole_install(what: str, error: ModuleNotFoundError) -> SortalError:
    return SortalError(
        f"{what} needs {error.name}, which an install for serving leaves out; "
        "run `pip install .` in sortal's folder, or use the whole image and not its `worker` target"
    )
