"""The `sortal` command. Each command imports what it needs as it runs, so that `--help` is quick."""

import io
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sortal.commands import examples, files, labels, models, operating, stream, training
from sortal_model.errors import SortalError, needs_whole_install


class ErrorReportingGroup(TyperGroup):
    """Reports an error that the user can fix as one line on standard error, with exit status 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except (SortalError, OSError, ModuleNotFoundError) as error:
            from sortal_services.logs import printable

            cause = needs_whole_install("this", error) if isinstance(error, ModuleNotFoundError) else error
            print(f"error: {printable(str(cause))}", file=sys.stderr)
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=ErrorReportingGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for commands in (training, files, stream, operating):
    app.add_typer(commands.app)
app.add_typer(models.app, name="models")
app.add_typer(examples.app, name="examples")
app.add_typer(labels.app, name="labels")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sortal {version('sortal')}")
        raise typer.Exit


@app.callback()
def sortal(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show sortal's version.")
    ] = False,
) -> None:
    """Train on a file, then label a Kafka stream of documents. Try `sortal demo`."""


def main() -> None:
    # As an exception, so that what a command started is stopped in good order.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the locale
    app(prog_name="sortal")
