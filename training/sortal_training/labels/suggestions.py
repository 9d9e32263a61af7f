"""Groups of recent documents that fit no label, and the corrections that naming one sends."""

import asyncio
import tempfile
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import msgspec
import numpy as np
from msgspec import Raw, Struct

from sortal_model.arrays import Floats, Ints, find
from sortal_model.errors import SortalError
from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER
from sortal_model.text.tokenizer import tokenize
from sortal_services.files.rows import Row
from sortal_services.kafka.sending import send_corrections
from sortal_services.messages.types import Source, encode
from sortal_services.settings import Settings
from sortal_services.store.version import Version
from sortal_training.examples.current import current_examples
from sortal_training.examples.database import fact, open_examples, set_fact
from sortal_training.examples.erasure import load_erased_texts
from sortal_training.examples.example import NAME_ID, Example, is_among
from sortal_training.examples.intake import take_in
from sortal_training.examples.stored import deleted_keys
from sortal_training.examples.stream import documents_at, latest_documents
from sortal_training.fit.corpus import within_budget
from sortal_training.fit.options import DEFAULT_ENCODER, MULTILINGUAL_ENCODER
from sortal_training.fit.targets import targets_of
from sortal_training.fit.vocabulary import texts_with_each_word

_DOCUMENTS, _MOST_EXAMPLES = 3000, 6000
_WORDS_SHOWN, _EXAMPLES_SHOWN, _CHARACTERS_SHOWN = 8, 5, 200
_MOST_SENT, _TYPICAL_SHARE = 50, 0.7  # a group's edge has the old labels' documents too
_GROUPS, _GROUPS_KEPT = "suggested groups", 100  # a fact


class Suggestion(Struct, frozen=True):
    group: str  # its name, for `sortal labels name`
    documents: int
    share: float  # of the recent documents
    earlier_share: float  # in their older half
    later_share: float
    nearest_label: str
    words: list[str]
    examples: list[str]


def suggest(settings: Settings) -> list[Suggestion]:
    """The largest first. A group that has been named is no longer among them."""
    from sortal_training.teaching.novelty import FEWEST_EXAMPLES, fit_novelty, new_topics

    database, name = open_examples(settings)
    take_in(database, settings)
    champion = database.store.open(name)
    current, erased = database.run(
        lambda db: (current_examples(db, database.store, name, settings), deleted_keys(db))
    )
    everything = [each for each in current.merged.split.everything if not each.id.startswith(NAME_ID)]
    examples, labelled = within_budget(everything, _MOST_EXAMPLES), {each.key for each in everything}
    if len(examples) < 2 * FEWEST_EXAMPLES:
        raise SortalError(
            f"it takes {2 * FEWEST_EXAMPLES} labelled examples to tell what is unfamiliar, and this store has "
            f"{len(examples)}; decide some documents in the review queue first"
        )
    latest = latest_documents(settings, _DOCUMENTS, lambda key: key not in labelled)
    distinct = {each.text.key: each for each in latest if not is_among(each.text.text, each.text.key, erased)}
    if not (recent := list(distinct.values())):
        return []
    texts = [
        replace(each, text=each.opening(champion.manifest.cleaning))
        for each in (*examples, *(own.text for own in recent))
    ]
    known, vectors = np.split(_vectors_of(texts, champion), [len(examples)])
    labels = sorted({label for each in examples for label in each.labels})
    targets, is_held = targets_of(examples, labels, current.multi_label), np.arange(len(examples)) % 10 == 0
    novelty = fit_novelty(known[~is_held], targets[~is_held], known[is_held])
    assert novelty

    openings, half = [each.text for each in texts[len(examples) :]], len(recent) // 2
    suggestions, sources = [], {}
    for members in new_topics(novelty, vectors, known):
        typical = members[
            : min(_MOST_SENT, max(settings.new_label_examples, int(_TYPICAL_SHARE * len(members))))
        ]
        group = f"{hash(tuple(recent[n].text.key for n in typical)) % 16**6:06x}"
        sources[group] = [recent[n].source for n in typical]
        shares = (
            len(members) / len(recent),
            np.sum(members < half) / half,
            np.sum(members >= half) / (len(recent) - half),
        )
        # From all over those that would be sent, so that a mixed group shows itself.
        shown = typical[np.linspace(0, len(typical) - 1, _EXAMPLES_SHOWN).astype(int)]
        share, earlier, later = (round(float(each), 4) for each in shares)
        suggestions.append(
            Suggestion(
                group,
                len(members),
                share,
                earlier,
                later,
                labels[np.bincount(novelty.signs(vectors[members])[1]).argmax()],
                _telling_words(openings, members),
                [" ".join(openings[n].split())[:_CHARACTERS_SHOWN] for n in shown],
            )
        )
    database.run(partial(_remember, groups=sources))
    return suggestions


def members_of(settings: Settings, group: str) -> list[Row]:
    """Its typical documents, except those that have been erased since it was suggested."""
    database, _ = open_examples(settings)
    if not (sources := database.run(_groups).get(group.lower())):
        raise SortalError(f"there is no group {group!r}; see `sortal labels suggest`")
    if not (documents := documents_at(sources, settings, load_erased_texts(database))):
        raise SortalError(
            "Kafka no longer holds that group's documents, or they were erased; run `sortal labels suggest` again"
        )
    return [
        Row(str(source), document.text, id=document.id_at(source), fields={"source": Raw(encode(source))})
        for source, document in documents.items()
    ]


def name_group(settings: Settings, group: str, label: str, only: Container[str] | None = None) -> int:
    """Returns how many corrections were sent. `only` has the places of the members that belong."""
    if not label.strip():
        raise SortalError("the label is blank")
    rows = [
        msgspec.structs.replace(row, label=label)
        for row in members_of(settings, group)
        if only is None or row.place in only
    ]
    asyncio.run(send_corrections(rows, settings))
    return len(rows)


def _groups(db: Connection) -> dict[str, list[Source]]:
    return msgspec.json.decode(fact(db, _GROUPS) or "{}", type=dict[str, list[Source]])


def _remember(db: Connection, groups: dict[str, list[Source]]) -> None:
    """Their places and not their texts. A name then goes to just what was shown, however the stream has moved on."""
    older = [pair for pair in _groups(db).items() if pair[0] not in groups]
    set_fact(db, _GROUPS, encode(dict([*older, *groups.items()][-_GROUPS_KEPT:])).decode())


def _vectors_of(texts: Sequence[Example], champion: Version) -> Floats:
    """A frozen encoder's, since fine-tuning draws every text towards some label."""
    from sortal_training.pretrained.sentence_encoders import export_pretrained  # brings torch
    from sortal_training.teaching.teacher import SentenceVectors

    teaching, folder = champion.manifest.teaching, champion.folder / ENCODER_FOLDER
    if teaching and not teaching.serves_fine_tuned and folder.is_dir():
        return SentenceVectors.served_from(folder).of(texts)
    usual = DEFAULT_ENCODER if champion.manifest.languages in ([], ["en"]) else MULTILINGUAL_ENCODER
    with tempfile.TemporaryDirectory() as scratch:
        export_pretrained(
            teaching.encoder if teaching else usual, [each.text for each in texts], Path(scratch)
        )
        return SentenceVectors.served_from(Path(scratch)).of(texts)


def _telling_words(texts: Sequence[str], members: Ints) -> list[str]:
    """Those that most of the group has and few other texts do."""
    own = tokenize([texts[n] for n in members])
    (keys, inside), (all_keys, in_all) = texts_with_each_word([own]), texts_with_each_word([tokenize(texts)])
    lift = np.log((inside / len(members)) / ((in_all[find(all_keys, keys)] + 1) / len(texts)))
    worth = inside * lift**3  # with less weight on the lift, words such as "is" come first
    best = keys[np.argsort(-worth, kind="stable")[:_WORDS_SHOWN]]
    return own.spell_types(np.argmax(own.type_keys == best[:, None], axis=1))
