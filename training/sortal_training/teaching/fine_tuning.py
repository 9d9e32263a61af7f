"""Fine-tunes a sentence encoder under its head, within a budget of words."""

import numpy as np
import structlog
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from sortal_model.networks.trainable import Trainable
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.presets import ACCURATE
from sortal_model.runtime.sentence_encoder import Head
from sortal_training.fit.corpus import Part
from sortal_training.fit.epochs import Labelled, fit_afresh
from sortal_training.fit.torch_setup import has_bfloat16, seeded
from sortal_training.pretrained.sentence_encoders import TorchSentenceEncoder

log = structlog.get_logger()

# Over all epochs, for an encoder 384 wide. On two cores the first takes some five minutes, and the second up to twelve.
_WORDS_IN_BFLOAT16, _WORDS_WITHOUT = 450_000, 280_000
_WORDS_OF_A_TEXT = 120


class _Tuned(Trainable):
    def __init__(self, encoder: TorchSentenceEncoder, head: Head, words: int) -> None:
        super().__init__()
        assert ACCURATE.network
        self.plan = replace(ACCURATE.network, schedule=replace(ACCURATE.network.schedule, most_words=words))
        self.source, self._encoder = encoder.transformer, encoder
        self.centre = nn.Parameter(torch.from_numpy(head.centre), requires_grad=False)
        # Under a head that is already right, the first steps do not wreck what the encoder knows.
        output = nn.Linear(*head.weights.shape)
        output.weight.data, output.bias.data = torch.tensor(head.weights.T), torch.tensor(head.bias)
        self.readout = nn.ModuleDict({"output": output})

    def forward(self, parses: Parses) -> Tensor:
        vectors = self._encoder.embed_texts(parses.words.texts)
        with torch.autocast(vectors.device.type, enabled=False):
            return self.readout["output"](nn.functional.normalize(vectors - self.centre))


def fine_tuned(source: str, head: Head, train: Part, seed: int) -> TorchSentenceEncoder:
    texts = [each.text for each in train.examples]
    examples = Labelled(Parses.join(train.graphs).leading(_WORDS_OF_A_TEXT), train.targets)
    with seeded(seed, one_thread=False) as random:
        encoder, order = TorchSentenceEncoder.load(source, texts), random.permutation(len(texts))
        transformer = encoder.transformer
        words = int(
            (_WORDS_IN_BFLOAT16 if has_bfloat16() else _WORDS_WITHOUT) * min(1, 384 / transformer.width) ** 2
        )
        log.info("fine-tuning the encoder", encoder=source, most_words=words)
        fitting = np.cumsum(np.diff(examples.parses.words.text_bounds)[order]) <= words
        network = _Tuned(encoder, head, words)
        fit_afresh(network, examples.take(order[fitting]), examples.take(order[:0]), random)
    transformer.eval()
    return encoder
