"""What a user may choose about a training, and the version that it may start from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sortal_model.errors import SortalError
from sortal_model.parsing.choice import ParserChoice
from sortal_model.recipes.plans import AnyPlan
from sortal_model.text.cleaning import Cleaning
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS
from sortal_services.store.version import Version
from sortal_training.examples.membership import Membership

DEFAULT_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A push to one of their repositories must not change what the same command trains.
PINNED_REVISIONS = {
    DEFAULT_ENCODER: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    MULTILINGUAL_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
DEFAULT_PRECISION = 0.95


@dataclass(frozen=True)
class FitOptions:
    parser: ParserChoice = field(default_factory=ParserChoice)
    vectors: str = DEFAULT_ENCODER  # for a recipe with word vectors
    encoder: str = DEFAULT_ENCODER  # for one with a transformer, or a last stage
    seed: int = 0
    # None keeps the threshold of the version that it starts from.
    target_precision: float | None = DEFAULT_PRECISION
    cleaning: Cleaning = "none"
    multi_label: bool = False
    languages: tuple[str, ...] = ()  # that count as seen, commonest first
    teacher: str | None = None  # a sentence encoder to learn from
    text_columns: tuple[str, ...] = DEFAULT_TEXT_COLUMNS

    def __post_init__(self) -> None:
        if self.target_precision is not None and not 0 < self.target_precision < 1:
            raise SortalError("--target-precision is a share above 0 and below 1, such as 0.98")

    def source_for(self, plan: AnyPlan | None) -> str | None:
        """The pretrained model that it starts from, if any."""
        if plan and plan.transformer:
            return self.encoder
        return self.vectors if plan and plan.uses_vectors else None


@dataclass(frozen=True)
class Choices:
    """What a user asked for. What is None follows from the examples' languages."""

    options: FitOptions
    parser: str | None = None
    language: str | None = None
    parser_folder: str | None = None
    vectors: str | None = None
    encoder: str | None = None
    teacher: str | None = None
    wants_teaching: bool = False  # there are names or unlabelled texts to make use of


@dataclass(frozen=True)
class StartingPoint:
    """An earlier version. It lends its parser and word vectors, so that those are not downloaded."""

    version: Version
    learnt: Membership | None  # if given, its weights are trained further too
    labels: Sequence[str | None]  # today's name for each of its own
