"""The parts that a catalogue recipe is put together from. Versions store these names and fields."""

from typing import Any, Literal

from msgspec import Struct, convert

from sortal_model.recipes.schedules import Schedule, TransformerPlan

Width = int | Literal["labels"]
# Between words. Similarity and distance are those of their pretrained vectors.
Relation = Literal["pmi", "npmi", "counts", "dependency", "similarity", "distance"]
# Between documents: in their words' mean vector, TF-IDF, the words that theirs go with, or their arcs.
Likeness = Literal["vectors", "tfidf", "pmi", "arcs"]
_BY_WORD = ("Table", "MarkedVectors", "Counts", "MaxBlend", "GraphTokens")


class _Builder(Struct, frozen=True, tag=True, tag_field="part"):
    """From a text to its graph."""


class Whole(_Builder, frozen=True):
    """One node for the text."""

    relation: Relation | None = None  # gives a graph of the vocabulary, for the encoder to use


class Tokens(_Builder, frozen=True):
    """A node for each word, in order."""

    arcs: bool = False  # joined by the dependency trees


class Ngrams(_Builder, frozen=True):
    """A node for each word and pair of words that training saw."""

    most: int = 200_000


class Window(_Builder, frozen=True):
    """A node for each distinct word, joined to those that share a window with it."""

    size: int
    directed: bool = False  # a word hears only those before it
    master: bool = False  # one more node, joined to all others
    by_sentence: bool = (
        False  # each sentence has nodes of its own, and the next one's are candidates for edges
    )
    most_pairs: int = 0  # so many pairs of words are numbered, for a layer that learns their weights
    wider: int = 0  # the size of a second window, which gives a second set of edges


class Related(_Builder, frozen=True):
    """A node for each distinct word, with the edges that a graph of the vocabulary has among them.

    Each relation gives a graph of its own.
    """

    relations: tuple[Relation, ...]
    content_words: bool = False  # the vocabulary's commonest are left out
    adjacent: bool = False  # a word also hears those beside it, and a master node


class Ranked(_Builder, frozen=True):
    """A node for each distinct word. The higher its TF-IDF ranks in its text, the more edges it has."""

    most_edges: int


class Groups(_Builder, frozen=True):
    """Distinct words, under a hyperedge for each sentence and each LDA topic."""

    topic_words: int = 10


class SimilarWords(_Builder, frozen=True):
    """A text's word counts, as a signal on one graph of the vocabulary."""

    most_words: int = 10_000


class Nearest(Struct, frozen=True):
    """A document hears the examples that are most like it, in one graph for each likeness."""

    likenesses: tuple[Likeness, ...]
    count: int
    weight: float = 1.0  # of an edge to its like, beside 1 for its own loop


class TextGraph(_Builder, frozen=True):
    """One graph of all training texts and their words, or one for each relation. A new text is folded in."""

    relations: tuple[Relation, ...] = ("pmi",)  # between words. With none, the graph has no words
    documents: Literal["identity", "tfidf", "zero"] = "tfidf"  # their input, under a `Table`
    one_way: bool = False  # words hear only words, and a document only its words, by TF-IDF of length 1
    topics: int = 0
    window: int = 20
    least_texts: int = 5  # that have a word. Through rarer ones, a training text mostly hears its own echo
    coarser_topics: tuple[int, ...] = ()  # how many are in each further level, made of the one below
    likeliest_topics: int = 0  # if given, topics are LDA's, have no edges to words, and a text has so many
    content_words: bool = False  # as in `Related`
    nearest: Nearest | None = None
    streams: int = 0  # so many graphs, whose edges among words and among documents each go by one dimension

    @property
    def topic_count(self) -> int:
        return self.topics + sum(self.coarser_topics)


class Sampled(_Builder, frozen=True):
    """A node for the text, and one for each word that its personalised PageRank in the text graph ranks highest."""

    neighbours: int
    restart: float = 0.15
    graph: TextGraph = TextGraph(least_texts=2)


Builder = Whole | Tokens | Ngrams | Window | Related | Ranked | Groups | SimilarWords | TextGraph | Sampled
# A torch module of `networks/` by its name, under "part", with its arguments. So it is declared there alone, and
# a manifest can still be read without torch.
PartPlan = dict[str, Any]


def part(name: str, **arguments: Any) -> PartPlan:
    return {"part": name, **arguments}


class Assembly(Struct, frozen=True):
    builder: Builder
    encoder: PartPlan  # gives each node its first state
    layers: tuple[PartPlan, ...]
    readout: PartPlan  # gives each text its logits
    schedule: Schedule
    joins_letters: bool = False  # as in `NetworkPlan`
    adversary: float = (
        0.0  # how hard it tries to make examples and unlabelled texts look alike to its readout
    )

    @property
    def transformer(self) -> TransformerPlan | None:
        return convert(self.encoder.get("transformer"), TransformerPlan | None)

    @property
    def text_graph(self) -> TextGraph | None:
        graph = self.builder.graph if isinstance(self.builder, Sampled) else self.builder
        return graph if isinstance(graph, TextGraph) else None

    @property
    def relations(self) -> tuple[Relation, ...]:
        if isinstance(self.builder, SimilarWords):
            return ("similarity",)
        if isinstance(self.builder, Whole) and self.builder.relation:
            return (self.builder.relation,)
        graph = self.builder if isinstance(self.builder, Related) else self.text_graph
        return graph.relations if graph else ()

    @property
    def likenesses(self) -> tuple[Likeness, ...]:
        return self.text_graph.nearest.likenesses if self.text_graph and self.text_graph.nearest else ()

    @property
    def views(self) -> int:
        """How many graphs a node is in. Its states in them stand side by side, and a part's width is one's."""
        streams = self.text_graph.streams if self.text_graph else 0
        return streams or len(self.relations) or len(self.likenesses) or 1

    @property
    def edges(self) -> Literal["dependency", "none"]:
        """What serving needs of the parser."""
        has_arcs = isinstance(self.builder, Tokens) and self.builder.arcs
        return "dependency" if has_arcs or "arcs" in self.likenesses else "none"

    @property
    def serves_vectors(self) -> bool:
        return self.encoder["part"] in ("Vectors", "TaggedVectors")

    @property
    def uses_vectors(self) -> bool:
        has_own = self.text_graph and self.text_graph.streams
        needs = {self.encoder["part"], *(() if has_own else self.relations), *self.likenesses}
        return self.serves_vectors or not needs.isdisjoint(
            ("MarkedVectors", "similarity", "distance", "vectors")
        )

    @property
    def takes_unlabelled(self) -> bool:
        return self.text_graph is not None or self.adversary > 0

    @property
    def learns_vocabulary(self) -> bool:
        """Whether some weights belong to the examples' words, so that other examples need other weights."""
        return any(each["part"] in _BY_WORD for each in (self.encoder, *self.layers))
