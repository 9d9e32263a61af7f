"""The champion pointer: a history of promotions, of which the last is in force."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Cause = Literal["train", "gate", "promote", "rollback"]


class Promotion(Struct, frozen=True):
    version: str
    at: datetime
    by: Cause


class Pointer(Struct, frozen=True):
    champion: str | None = None
    history: list[Promotion] = []  # oldest first

    @property
    def line(self) -> list[str]:
        """The champion, then each version that one more rollback would return to."""
        line: list[str] = []
        for step in self.history:
            if step.by == "rollback" and step.version in line:
                del line[: line.index(step.version)]
            else:
                line.insert(0, step.version)
        return list(dict.fromkeys([self.champion, *line])) if self.champion else []

    @property
    def since_last_choice(self) -> list[str]:
        """The champions from the last one that a person chose. The gate does not look behind that choice."""
        chosen = max((index for index, step in enumerate(self.history) if step.by != "gate"), default=0)
        return [step.version for step in self.history[chosen:]]
