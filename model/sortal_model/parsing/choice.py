"""Which parser to use, as plain data that a version can store."""

from pathlib import Path

from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_model.parsing.parses import Parser


class ParserChoice(Struct, frozen=True):
    name: str = "builtin"
    language: str = "en"  # or several, with commas between
    folder: str | None = None  # None: the packaged weights, or Stanza's own download folder
    quick: bool = False  # the built-in parser's smaller network

    def __post_init__(self) -> None:
        if self.name not in ("builtin", "chain", "stanza"):
            raise SortalError(f"there is no parser {self.name!r}; choose builtin, chain or stanza")
        if self.name == "builtin" and self.language != "en" and self.folder is None:
            raise SortalError(f"the built-in parser reads English; for {self.language!r} add --parser stanza")

    @property
    def is_slow(self) -> bool:
        return self.name == "stanza"

    @property
    def batch_words(self) -> int:
        """A batch large enough to be efficient that still takes no more than a few seconds."""
        # Without spaces, six characters are six words of a chain.
        return {"builtin": 16_000, "chain": 6000, "stanza": 1500}[self.name]

    def open(self) -> Parser:
        # Imported here because Stanza brings torch with it.
        if self.name == "stanza":
            from sortal_model.parsing.polyglot import PolyglotParser
            from sortal_model.parsing.stanza_parser import StanzaParser

            folder = Path(self.folder) if self.folder else None
            parsers = {language: StanzaParser(language, folder) for language in codes_in(self.language)}
            return PolyglotParser(parsers) if len(parsers) > 1 else next(iter(parsers.values()))
        from sortal_model.parsing.builtin import PACKAGED_WEIGHTS, BuiltinParser
        from sortal_model.parsing.chain import ChainParser

        if self.name == "chain":
            return ChainParser()
        return BuiltinParser(Path(self.folder or PACKAGED_WEIGHTS), self.quick)


def codes_in(language: str) -> list[str]:
    if not (codes := language.replace(",", " ").lower().split()):
        raise SortalError("--language takes a code such as de, or several with commas between")
    return codes
