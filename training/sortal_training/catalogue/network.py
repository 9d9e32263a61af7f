"""A catalogue recipe's network before and during training, and its files after."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor, nn

from sortal_model.arrays import Floats, Ints, write_arrays
from sortal_model.catalogue.graph import Graph
from sortal_model.catalogue.networks.assembled import Assembled
from sortal_model.catalogue.networks.batch import Batch, Context
from sortal_model.catalogue.networks.encoders import Table
from sortal_model.catalogue.networks.folding import Anchored, CorpusGraph, Links, Recording, link_weights
from sortal_model.catalogue.networks.readouts import Pooling
from sortal_model.catalogue.networks.served import ANCHORS_FILE
from sortal_model.catalogue.parts import Assembly, TextGraph
from sortal_model.networks.transformer import Transformer
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import Words
from sortal_training.catalogue.statistics import Fitted, StatisticsFitter
from sortal_training.fit.torch_setup import halved_precision

_WORDS_COMPARED = 500


class AnchoredInTraining(Anchored):
    """The examples are the first documents of its graph; the rest have no labels."""

    def __init__(self, context: Context, fitted: Fitted, documents: Sequence[Words]) -> None:
        """A transformer reads the `documents`, which are the graph's."""
        super().__init__(context, [])
        one_way, self._documents = self._builder.one_way, documents
        links = zip(*(link_weights(each, context) for each in fitted.texts), strict=True)
        self._views = [
            CorpusGraph(among, vstack(own, format="csr"), one_way, fitted.examples)
            for among, own in zip(fitted.among_anchors, links, strict=True)
        ]
        self._words = Links(fitted.links, one_way)
        self._bank: Tensor | None = None  # [documents, width] what the transformer last made of each
        self._identity_table = None
        if isinstance(self.encoder, Table) and self._builder.documents == "identity":
            self._identity_table = nn.Parameter(self.encoder.new_rows(self._views[0].documents, context))

    def of_examples(self, parses: Parses, numbers: Ints) -> Tensor:
        batch, chosen = _unlinked(parses.words), torch.from_numpy(numbers)
        if isinstance(self.encoder, Table):
            inputs = self._one_hot(self.encoder)
        else:
            bank = self._read_all() if self._bank is None else self._bank
            bank = bank.index_put((chosen,), self.encoder(batch))
            self._bank, inputs = bank.detach(), self._below_anchors(bank)
        with torch.autocast("cpu", enabled=False):
            steps = self._through_layers([inputs], Recording(self._views))
            batch.steps = [states.index_select(0, self._anchors + chosen) for states in (steps[0], steps[-1])]
            return self.readout(batch)

    @torch.no_grad()
    def settle(self) -> None:
        super().settle()
        if isinstance(self.encoder, Table):
            inputs = self._one_hot(self.encoder)
        else:
            inputs = self._below_anchors(self._read_all())
        self._through_layers([inputs], recording := Recording(self._views))
        self.sent = recording.sent

    def _one_hot(self, encoder: Table) -> Tensor:
        table = encoder.dropped(encoder.table)
        if self._identity_table is None:
            return torch.cat([table[: self._anchors], self._from_words(self._words, table)])
        return torch.cat([table, encoder.dropped(self._identity_table)])

    def _below_anchors(self, documents: Tensor) -> Tensor:
        """Beside a transformer's documents, the anchors' inputs are zeros."""
        return nn.functional.pad(documents, (0, 0, self._anchors, 0))

    @torch.no_grad()
    def _read_all(self) -> Tensor:
        was_training = self.training
        self.eval()
        with halved_precision():
            bank = torch.cat([self.encoder(_unlinked(words)) for words in self._documents])
        self.train(was_training)
        return bank


def _unlinked(words: Words) -> Batch:
    return Batch(Graph(np.zeros(len(words.texts) + 1, np.int64), np.zeros(0, np.int64)), words)


class Adversarial(Assembled):
    """A critic learns to tell the examples from unlabelled texts, and the rest of the network to fool it.

    That is domain-adversarial training (Ganin and Lempitsky, 2015), by a reversed gradient.
    """

    def __init__(self, context: Context, unlabelled: Parses) -> None:
        super().__init__(context)
        assert isinstance(self.readout, Pooling)
        self._pooled, self._unlabelled = self.readout.pooled, unlabelled.leading(_WORDS_COMPARED)
        self._critic = nn.Linear(self.readout.output.in_features, 1)

    def of_examples(self, parses: Parses, numbers: Ints) -> Tensor:
        others = self._unlabelled.take(
            torch.randint(len(self._unlabelled.words.texts), (len(numbers),)).numpy()
        )
        self._compared = Parses.join([parses.leading(_WORDS_COMPARED), others])
        return self(parses)

    def extra_loss(self) -> Tensor | float:
        batch = self._batch_of(self._compared)
        if not len(batch.graph):
            return 0.0
        batch.steps = self._steps_of(batch)
        pooled = self._pooled(batch)
        reversed_ = pooled.detach() - self.plan.adversary * (pooled - pooled.detach())
        is_example = (torch.arange(len(pooled)) < len(pooled) / 2).float()
        return nn.functional.binary_cross_entropy_with_logits(self._critic(reversed_)[:, 0], is_example)


def assemble(
    plan: Assembly,
    examples: Sequence[Parses],
    unlabelled: Sequence[Parses],
    prior: Floats,
    source: WordVectors | Transformer | None,
    seed: int,
) -> Assembled:
    """Both kinds of text are in batches."""
    vectors, batches = source if isinstance(source, WordVectors) else None, [*examples, *unlabelled]
    fitted = StatisticsFitter(examples, prior, vectors, seed, unlabelled).fit(plan.builder)
    context = Context(plan, fitted.statistics, source)
    if not isinstance(plan.builder, TextGraph):
        return (
            Adversarial(context, Parses.join(unlabelled))
            if plan.adversary and unlabelled
            else Assembled(context)
        )
    read = [each.leading(plan.transformer.words_learnt).words for each in batches] if plan.transformer else []
    return AnchoredInTraining(context, fitted, read)


def save_graph(network: Assembled, folder: Path) -> None:
    """What it needs besides its weights and its source."""
    network.statistics.save(folder)
    if isinstance(network, Anchored):
        write_arrays(
            folder / ANCHORS_FILE, **{str(step): sent.numpy() for step, sent in enumerate(network.sent)}
        )
