"""How a network is trained, as plain data."""

from msgspec import Struct


class Schedule(Struct, frozen=True):
    learning_rate: float
    weight_decay: float
    batch_size: int
    most_epochs: int
    patience: int  # epochs without a lower held-out loss
    dropout: float
    word_dropout: float = 0.0
    average_weights: bool = False
    # The rate rises and then falls to zero, so every epoch is run and the last weights are kept.
    fading: bool = False
    most_words: int | None = None  # over all epochs; a large set gets fewer epochs, and at least one
    label_smoothing: float = 0.0
    table_dropout: float = 0.0  # of a word's vector, before it is narrowed
    table_rate: float | None = None  # the learning rate of vectors that are learnt from nothing
    # Weight decay is multiplied by this after each epoch, so that stopping early also tunes it.
    loosening: float = 1.0
    whole_steps: int = 0  # in place of batches, an epoch is so many steps that each take all examples


class TransformerPlan(Struct, frozen=True):
    window: int = 256  # word pieces read at a time
    depth: int | None = None  # how many layers the fine-tuned encoder is distilled into; None: all are kept
    words_learnt: int = 200  # from the start of each example; serving reads all
    # For an encoder 384 wide; a wider one gets less, in proportion.
    learning_rate: float = 1e-4
