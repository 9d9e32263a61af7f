"""Recipes, as plain data. A version stores its own, so changing one here leaves old versions alone."""

from typing import Literal

from msgspec import Struct

from sortal_model.catalogue.parts import Assembly
from sortal_model.recipes.schedules import Schedule, TransformerPlan


class Attention(Struct, frozen=True):
    heads: int
    width: int  # of one head. In the last layer, 0 is one for each label, and then no output layer follows


class NetworkPlan(Struct, frozen=True):
    """Word vectors and an LSTM, or a transformer; graph attention; pooling."""

    vector_width: int  # after a learnt projection. 0: there is none
    lstm_width: int  # 0: no LSTM
    lstm_both_ways: bool
    lstm_reads: Literal["sentence", "document"]
    layers: tuple[Attention, ...]
    schedule: Schedule
    edges: Literal["dependency", "chain", "none"] = "dependency"
    pooling: Literal["max", "mean"] = "max"
    residual: bool = False  # a graph layer adds to its input, where their widths agree
    places: bool = False  # a word's vector also tells how far into its text it stands
    transformer: TransformerPlan | None = None
    joins_letters: bool = False  # where the parser leaves a script without spaces in single letters
    eight_bits: bool = False  # the LSTM's recurrent weights are served in 8 bits
    quick_parser: bool = False  # where it is the built-in one
    tunes_vectors: bool = False  # those of the examples' words

    @property
    def uses_vectors(self) -> bool:
        return self.transformer is None

    @property
    def is_wide(self) -> bool:
        """Whether nearly all of its time goes to matrix products."""
        return self.transformer is not None or max(self.lstm_width, self.vector_width) >= 256

    @property
    def distilling_epochs(self) -> int:
        """If its transformer is distilled, after being fine-tuned whole."""
        return min(2, self.schedule.most_epochs)

    @property
    def graph_gives_logits(self) -> bool:
        return bool(self.layers) and not self.layers[-1].width


AnyPlan = NetworkPlan | Assembly


class NgramPlan(Struct, frozen=True):
    """TF-IDF of words and word pairs under a linear head."""

    most_weights: int = 6_000_000  # n-grams times labels; the rarest n-grams go first
    stem_length: int = 0  # the first so many letters of a word are an n-gram too
    letters: tuple[int, ...] = ()  # so is each run of this many characters
    lead_words: int = 0  # so many at the start, where a title or a subject is, count twice


class CascadePlan(Struct, frozen=True):
    """Each stage adds a part to the one before, and gets only the texts that that one is unsure of."""

    stages: tuple[str, ...]  # as results name them
    # Of the held-out examples, that should go on from the linear stage. 0: as few as keep nearly all of the gain.
    share: float = 0


class Recipe(Struct, frozen=True):
    name: str
    summary: str
    network: NetworkPlan | None = None
    ngrams: NgramPlan | None = None
    cascade: CascadePlan | None = None
    assembly: Assembly | None = None  # a network from the catalogue's parts, in place of all three

    @property
    def plan(self) -> AnyPlan | None:
        return self.network or self.assembly

    @property
    def parses(self) -> bool:
        """When it serves."""
        return self.plan is not None and self.plan.edges == "dependency"

    @property
    def takes_unlabelled(self) -> bool:
        return self.can_be_taught or (self.assembly is not None and self.assembly.takes_unlabelled)

    @property
    def can_be_taught(self) -> bool:
        return self.ngrams is not None and not (self.network and self.network.transformer)

    @property
    def begins_linear(self) -> bool:
        return self.cascade is not None and self.cascade.stages[0] == "linear"

    @property
    def ends_in_encoder(self) -> bool:
        """Where training finds that this gains something."""
        return self.cascade is not None and "encoder" in self.cascade.stages

    @property
    def can_train_further(self) -> bool:
        """Not if the weights' shapes follow the examples' words, or those of a graph layer their labels."""
        if self.network:
            return not (self.network.tunes_vectors or self.network.graph_gives_logits)
        return not (self.assembly and self.assembly.learns_vocabulary)
