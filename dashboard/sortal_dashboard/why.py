"""One text's scores and evidence, laid out for the page."""

import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sortal_model.errors import SortalError
from sortal_model.explain.evidence import Attribution
from sortal_model.parsing.parses import Parses
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Outcome
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

_WORDS_SHOWN, _OPENING, _SENTENCES_DRAWN = 3000, 100, 3
_AROUND = np.arange(-14, 15)


class Explainer:
    """It keeps one version loaded, and explains one text at a time."""

    def __init__(self, store: ModelStore, settings: Settings) -> None:
        self._store, self._settings = store, settings.model_copy(update={"explain": True, "redis": None})
        self._pipeline: Pipeline | None = None
        self._turn = threading.RLock()

    def prepare(self, name: str) -> Pipeline:
        with self._turn:
            if self._pipeline is None:
                self._pipeline = Pipeline(self._store.open(name), self._settings)
            elif self._pipeline.version.name != name:
                self._pipeline.swap(self._store.open(name))
            return self._pipeline

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()

    def outcomes(self, texts: Sequence[str], name: str) -> list[Outcome]:
        with self._turn:
            return self.prepare(name).submit(texts).result().outcomes()

    def explain(self, text: str, name: str, label: str | None) -> dict[str, object]:
        """Why it gave `label`, or would have. Without one that it knows, why it gave its best."""
        with self._turn:
            answer = self.prepare(name).submit([text]).result()
            if isinstance(result := answer.outcomes()[0], Refusal):
                raise SortalError(result.message)
            assert answer.predictions.attribution
            (parses, weights_for), labels = answer.predictions.attribution, answer.version.manifest.labels
            label = label if label in labels else result.label
            attribution = weights_for(labels.index(label))
        return {
            "model": name,
            "label": label,
            "result": result,
            "pieces": _pieces(parses, attribution),
            "is_whole": len(parses.words) <= _WORDS_SHOWN,
            "sentences": _sentences(parses, attribution) if attribution.attention.any() else [],
        }


def _pieces(parses: Parses, attribution: Attribution) -> list[tuple[str, str, float]]:
    """What stands before each word, the word, and its weight. Offsets would not do: a browser counts otherwise.

    Of a long text these are the opening, and the passages around the words that weigh most.
    """
    words, weights = parses.words, attribution.words
    shown = np.arange(len(words))
    if len(words) > _WORDS_SHOWN:
        strongest = np.argsort(-abs(weights), kind="stable")[: (_WORDS_SHOWN - _OPENING) // len(_AROUND)]
        shown = np.union1d(shown[:_OPENING], (strongest[:, None] + _AROUND).clip(0, len(words) - 1))
    text, befores = words.texts[0], np.append(0, words.ends)[shown].tolist()
    follows = np.diff(shown, prepend=-1) == 1
    columns = (
        befores,
        follows.tolist(),
        words.starts[shown].tolist(),
        words.ends[shown].tolist(),
        weights[shown].round(4).tolist(),
    )
    return [
        (text[before:start] if is_next else "\n…\n", text[start:end], weight)
        for before, is_next, start, end, weight in zip(*columns, strict=True)
    ]


def _sentences(parses: Parses, attribution: Attribution) -> list[list[dict[str, object]]]:
    """Those that count most for the label, in their own order."""
    bounds, forms = parses.words.sentence_bounds, parses.words.forms()
    strongest = np.argsort(-np.add.reduceat(attribution.words, bounds[:-1]), kind="stable")[
        :_SENTENCES_DRAWN
    ].tolist()
    return [
        [
            {
                "text": forms[word][:30],
                "head": int(parses.to_head[word]) + word - first,
                "weight": round(float(attribution.words[word]), 4),
                "attention": round(float(attribution.attention[word]), 3),
            }
            for word in range(first, last)
        ]
        for number, (first, last) in enumerate(pairwise(bounds.tolist()))
        if number in strongest
    ]
