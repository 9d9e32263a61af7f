"""What `sortal examples delete` does and prints."""

from collections.abc import Sequence

import structlog

from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_training.examples.database import open_database
from sortal_training.examples.erasure import erase
from sortal_training.examples.intake import take_in

log = structlog.get_logger()


def erase_texts(settings: Settings, names: Sequence[str], texts: Sequence[str], all_of_a_name: bool) -> None:
    """It erases what it can, and then raises if any name is left."""
    database, hint = open_database(settings), "see `sortal examples export --all`"
    try:
        take_in(database, settings)
    except SortalError as error:
        # A text that is erased now is refused whenever it comes, so only an unknown name is in doubt.
        log.warning("corrections that are still in Kafka were not looked at", cause=str(error))
        hint = "its correction may still be in Kafka, which could not be read"
    erasure = database.run(lambda db: erase(db, names, texts, all_of_a_name))
    print(f"{erasure.count:,} deleted")
    left = [
        f"{name!r} names several texts: choose by --text, by a row's stored id or by a correction's record"
        f" ({', '.join(records[:10]) or 'there is none'}), or add --all"
        for name, records in erasure.ambiguous.items()
    ]
    if erasure.unknown:
        left.append(f"no stored example is called {', '.join(map(repr, erasure.unknown))}; {hint}")
    if left:
        raise SortalError(f"not deleted: {'. '.join(left)}")
