"""Fits what a recipe's builder needs to know of the training texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs
from scipy.sparse import block_array, csr_array, hstack, vstack
from sklearn.preprocessing import normalize

from sortal_model.arrays import Floats, Ints, Keys, bounds_of
from sortal_model.catalogue import parts
from sortal_model.catalogue.builders import WORDS_AND_PAIRS, window_graph
from sortal_model.catalogue.graph import NONE, Graph, arcs_of, averaging, known_words, pair_keys, strongest
from sortal_model.catalogue.links import at_length_one, by_dimension, features_of, folded_in, text_vectors
from sortal_model.catalogue.statistics import Statistics
from sortal_model.errors import SortalError
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.word_vectors import WordVectors
from sortal_training.catalogue import relations, topics
from sortal_training.fit.vocabulary import (
    commonest,
    texts_with_each,
    texts_with_each_ngram,
    texts_with_each_word,
    vectors_of,
)

_MOST_WORDS = _MOST_ARCS = 30_000
_MOST_EXAMPLES = 10_000  # that a text is compared with
_STOP_SHARE = 0.001  # of the vocabulary, from the commonest; it stands in for a stop list in any language
_RELATED_IN_A_ROW = 64
_WINDOW = parts.TextGraph().window


@dataclass(frozen=True)
class Fitted:
    statistics: Statistics
    # The graph of the corpus, for a builder that has one:
    among_anchors: Sequence[csr_array] = ()  # [anchors, anchors] for each view
    texts: Sequence[Graph] = ()  # their links, in batches
    links: csr_array | None = None  # [texts, words and topics]
    examples: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # the texts that others may hear


class StatisticsFitter:
    def __init__(
        self,
        examples: Sequence[Parses],
        prior: Floats,
        source: WordVectors | None,
        seed: int,
        unlabelled: Sequence[Parses] = (),
    ) -> None:
        """Both kinds of text are in batches."""
        self._examples, self._batches = examples, [*examples, *unlabelled]
        self._words = [each.words for each in self._batches]
        self._bare, self._source, self._seed = Statistics(prior), source, seed

    def fit(self, plan: parts.Builder) -> Fitted:
        match plan:
            case parts.Ngrams():
                return Fitted(self._ngrams(plan))
            case parts.Window() if plan.most_pairs:
                return Fitted(self._pairs(plan))
            case parts.Groups():
                return Fitted(self._groups(plan))
            case parts.SimilarWords():
                statistics = self._vocabulary(plan.most_words)
                return Fitted(replace(statistics, related=self._related("similarity", statistics)))
            case parts.Whole() if plan.relation:
                statistics = self._vocabulary()
                return Fitted(replace(statistics, related=self._related(plan.relation, statistics)))
            case parts.Related():
                return Fitted(self._tables(plan))
            case parts.Ranked():
                return Fitted(self._vocabulary())
            case parts.TextGraph():
                return self._text_graph(plan)
            case parts.Sampled():
                return Fitted(self._sampled(plan))
        return Fitted(self._bare)

    def _vocabulary(self, most: int = _MOST_WORDS, least_texts: int = 2) -> Statistics:
        keys, text_counts = texts_with_each_word(self._words)
        if not len(keys):
            raise SortalError("this recipe needs words, and the examples have only punctuation and symbols")
        kept, texts = (
            commonest(text_counts, most, least_texts),
            sum(len(words.texts) for words in self._words),
        )
        return replace(
            self._bare, words=keys[kept], idf=np.log((1 + texts) / text_counts[kept]).astype(np.float32)
        )

    def _content_words(self, least_texts: int = 2) -> Statistics:
        whole = self._vocabulary(least_texts=least_texts)
        common, kept = map(
            np.sort, np.split(np.argsort(whole.idf, kind="stable"), [int(_STOP_SHARE * len(whole.words))])
        )
        return replace(whole, words=whole.words[kept], idf=whole.idf[kept], common=whole.words[common])

    def _vectors(self, statistics: Statistics) -> Floats:
        assert self._source
        return vectors_of(statistics.words, self._source, self._words)

    def _ngrams(self, plan: parts.Ngrams) -> Statistics:
        keys, text_counts = texts_with_each_ngram(self._words, WORDS_AND_PAIRS)
        return replace(self._bare, words=keys[commonest(text_counts, plan.most, always_kept=plan.most)])

    def _pairs(self, plan: parts.Window) -> Statistics:
        unnumbered = structs.replace(plan, most_pairs=0)
        graphs = (window_graph(unnumbered, words, self._bare) for words in self._words)
        return replace(self._vocabulary(), pairs=self._commonest_pairs(graphs, plan.most_pairs))

    def _commonest_pairs(self, graphs: Iterable[Graph], most: int) -> Keys:
        keys, text_counts = texts_with_each(map(pair_keys, graphs, self._words, strict=True))
        return keys[commonest(text_counts, most, always_kept=0)]

    def _counts(self, statistics: Statistics) -> csr_array:
        """[texts, words]"""
        return vstack(
            [known_words(words, statistics).as_rows(len(statistics.words)) for words in self._words]
        )

    def _groups(self, plan: parts.Groups) -> Statistics:
        statistics = self._vocabulary()
        leading = topics.leading_words(
            self._counts(statistics), len(statistics.prior), plan.topic_words, self._seed
        )
        return replace(statistics, related=leading)

    def _tables(self, plan: parts.Related) -> Statistics:
        """A word keeps its edges to those that it meets most, since only those are likely to be in a new text."""
        statistics = self._content_words() if plan.content_words else self._vocabulary()
        meetings, tables = relations.by_counts(self._words, statistics, _WINDOW), []
        for relation in plan.relations:
            table = self._related(relation, statistics)
            ranked = table if relation in ("similarity", "distance") else table * meetings
            tables.append(table * strongest(ranked, _RELATED_IN_A_ROW).sign())
        return replace(statistics, related=hstack(tables, format="csr"))

    def _text_graph(self, plan: parts.TextGraph) -> Fitted:
        vocabulary = self._content_words if plan.content_words else self._vocabulary
        statistics = vocabulary(least_texts=plan.least_texts)
        sizes = [len(words.texts) for words in self._words]
        examples: Ints = np.zeros(0, np.int64)
        if plan.nearest:
            statistics, examples = self._with_examples(plan.nearest, statistics)
        if plan.streams:
            vectors = at_length_one(statistics.axes.astype(np.float32))
            among = by_dimension(relations.by_similarity(vectors), vectors, vectors, plan.streams)
        else:
            among = [self._related(relation, statistics, plan.window) for relation in plan.relations]
        if plan.topics:
            statistics, among = self._with_topics(plan, statistics, among)
        places = np.full(sum(sizes), NONE)
        places[examples] = np.arange(len(examples))
        each = zip(self._batches, np.split(places, bounds_of(sizes)[1:-1]), strict=True)
        texts = [folded_in(plan, parses, statistics, own) for parses, own in each]
        links = vstack([own.as_rows(len(statistics.words) + plan.topic_count) for own in texts], format="csr")
        among = among or [csr_array((0, 0))] * len(texts[0].nearest)
        return Fitted(statistics, among, texts, links, examples)

    def _with_topics(
        self, plan: parts.TextGraph, statistics: Statistics, among: Sequence[csr_array]
    ) -> tuple[Statistics, list[csr_array]]:
        if plan.likeliest_topics:
            shares = topics.lda_shares(self._counts(statistics), plan.topics, self._seed)
            to_words, between = 0 * shares, None
        else:
            shares, to_words, between = topics.ladder(
                among[0], (plan.topics, *plan.coarser_topics), self._seed
            )
        to_words.eliminate_zeros()
        joined = [block_array([[each, to_words], [to_words.T, between]], format="csr") for each in among]
        return replace(statistics, related=shares), joined

    def _with_examples(self, plan: parts.Nearest, statistics: Statistics) -> tuple[Statistics, Ints]:
        """With the texts that they are, evenly spread over the labelled ones. A version holds no unlabelled text."""
        if "arcs" in plan.likenesses:
            statistics = replace(
                statistics, pairs=self._commonest_pairs(map(arcs_of, self._batches), _MOST_ARCS)
            )
        axes = np.concatenate([self._axes(likeness, statistics) for likeness in plan.likenesses])
        statistics = replace(statistics, axes=axes.astype(np.float16))
        labelled = Parses.join(self._examples)
        chosen = np.arange(0, count := len(labelled.words.texts), -(-count // _MOST_EXAMPLES))
        vectors = np.stack(list(text_vectors(plan.likenesses, labelled.take(chosen), statistics)))
        return replace(statistics, examples=vectors.astype(np.float16)), chosen

    def _axes(self, likeness: parts.Likeness, statistics: Statistics) -> Floats:
        """[words or pairs, width] the directions in which the texts differ most."""
        features = averaging(vstack([features_of(likeness, each, statistics) for each in self._batches]))
        match likeness:
            case "vectors":
                vectors = self._vectors(statistics)
                vectors -= (features @ vectors).mean(axis=0)
                return vectors @ relations.main_axes(features @ vectors, self._seed)
            case "pmi":
                return relations.main_axes(self._related("pmi", statistics), self._seed)
        return relations.main_axes(normalize(features) if features.shape[1] else features, self._seed)

    def _related(self, relation: parts.Relation, statistics: Statistics, window: int = _WINDOW) -> csr_array:
        match relation:
            case "pmi" | "npmi":
                return relations.by_pmi(self._words, statistics, window, normalised=relation == "npmi")
            case "counts":
                return relations.by_counts(self._words, statistics, window)
            case "dependency":
                return relations.by_dependency(self._batches, statistics)
            case "similarity":
                return relations.by_similarity(self._vectors(statistics))
            case "distance":
                return relations.by_distance(self._vectors(statistics))

    def _sampled(self, plan: parts.Sampled) -> Statistics:
        whole = self._text_graph(plan.graph)
        assert whole.links is not None
        edges = block_array([[whole.among_anchors[0], whole.links.T], [whole.links, None]], format="csr")
        words = len(whole.statistics.words)
        return replace(
            whole.statistics,
            vectors=self._vectors(whole.statistics).astype(np.float16),
            colours=relations.colours_of(edges, words),
            related=relations.page_ranks(edges, words, plan.restart),
        )
