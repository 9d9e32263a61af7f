"""Trains the built-in parser from a treebank."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import structlog
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from sortal_model.arrays import Floats, Ints, KeyIndex, Keys, write_arrays
from sortal_model.errors import SortalError
from sortal_model.networks.head_scorer import ConvolutionalScorer, HeadScorer, RecurrentScorer
from sortal_model.parsing.builtin import GRAPH_FILE, QUICK_GRAPH_FILE, TABLE_FILE, BuiltinParser, find_heads
from sortal_model.parsing.conllu import DEPREL, FORM, HEAD, UPOS, Sentence, numbered_heads
from sortal_model.parsing.features import UNKNOWN_WORD, shape_rows, table_size, type_rows
from sortal_model.runtime.batches import Bucket, buckets
from sortal_model.text.words import Words
from sortal_services.progress import progress_bar
from sortal_training.fit.torch_setup import export, seeded
from sortal_training.pretrained.vector_sources import load_vectors

log = structlog.get_logger()

_WIDTH = 64
_MOST_WORDS = 13_000  # with the hashed rows, this keeps the weights under 3 MB
_BATCH_WORDS = 1000
_SAMPLE_WORDS = 50_000  # that set the scales for 8 bits
_LEARNING_RATE = 6e-3
_WORD_DROPOUT, _QUICK_WORD_DROPOUT = 0.15, 0.05
# Much real text is in lower case, and some has lost its punctuation too.
_LOWERED_SHARE = 0.15


@dataclass(frozen=True)
class _Treebank:
    words: Words
    heads: Ints  # [words] as CoNLL-U numbers them
    tags: Ints  # [words, 2] part of speech and relation, which are learnt on the side

    @staticmethod
    def of(sentences: Sequence[Sentence]) -> _Treebank:
        lines = [word for sentence in sentences for word in sentence.words]
        if not lines or not all(word[HEAD].isdecimal() for word in lines):
            raise SortalError("a treebank needs sentences in which every word has a number for its head")
        tags = [
            np.unique([word[column] for word in lines], return_inverse=True)[1] for column in (UPOS, DEPREL)
        ]
        words = Words.given([sentence.column(FORM) for sentence in sentences])
        return _Treebank(words, np.array([int(word[HEAD]) for word in lines]), np.stack(tags, axis=1))


class _Learner(nn.Module):
    def __init__(self, rows: int, pretrained: Floats, tag_counts: Sequence[int]) -> None:
        """`pretrained` is [vocabulary, any width]. One projection of it is added to the last rows of the table."""
        super().__init__()
        self._pretrained = nn.functional.pad(torch.from_numpy(pretrained), (0, 0, rows - len(pretrained), 0))
        self.projection = nn.Linear(pretrained.shape[1], _WIDTH, bias=False)
        self.table = nn.EmbeddingBag(rows, _WIDTH, mode="sum")
        nn.init.normal_(self.table.weight[: UNKNOWN_WORD + 1], std=0.05)
        nn.init.zeros_(self.table.weight[UNKNOWN_WORD + 1 :])  # a word that the treebank lacks stays so
        self.scorer = RecurrentScorer(_WIDTH)
        self.taggers = nn.ModuleList(nn.Linear(self.scorer.state_width, count) for count in tag_counts)

    @torch.no_grad()
    def whole_table(self) -> Tensor:
        return self.table.weight + self.projection(self._pretrained)

    def loss(self, features: Ints, treebank: _Treebank, bucket: Bucket) -> Tensor:
        rows = torch.from_numpy(features[bucket.words.ravel()])
        rows[torch.rand(len(rows)) < _WORD_DROPOUT, 0] = UNKNOWN_WORD
        lengths, real = torch.from_numpy(bucket.lengths), torch.from_numpy(bucket.real)
        vectors = self.table(rows) + self.projection(self._pretrained[rows[:, 0]])
        states = self.scorer.encode(vectors.unflatten(0, bucket.words.shape), lengths)
        loss = _arc_loss(self.scorer, states, treebank.heads, bucket)
        tags = torch.from_numpy(treebank.tags[bucket.words])[real]
        for column, tagger in enumerate(self.taggers):
            loss = loss + 0.5 * nn.functional.cross_entropy(tagger(states[real]), tags[:, column])
        return loss


def _arc_loss(scorer: HeadScorer, states: Tensor, numbered: Ints, bucket: Bucket) -> Tensor:
    numbered, real = numbered[bucket.words], torch.from_numpy(bucket.real)
    heads = torch.from_numpy(np.where(numbered == 0, np.arange(len(numbered))[:, None], numbered - 1))
    scores = scorer.score(states, torch.from_numpy(bucket.lengths))
    return nn.functional.nll_loss(scores.transpose(0, 1)[real], heads[real])


@torch.no_grad()
def _attachment_score(scorer: HeadScorer, table: Tensor, vocabulary: KeyIndex, treebank: _Treebank) -> float:
    def score_heads(vectors: Floats, lengths: Ints) -> Floats:
        return scorer.eval()(torch.from_numpy(vectors), torch.from_numpy(lengths)).numpy()

    parses = find_heads(treebank.words, vocabulary, table.numpy(), score_heads)
    return float(np.mean(numbered_heads(parses) == treebank.heads))


def _fit[Learner: nn.Module](
    learner: Learner,
    epochs: Sequence[Sequence[Callable[[], Tensor]]],
    score_of: Callable[[Learner], float],
    scorer: HeadScorer,
) -> float:
    """Each epoch is its batches' losses. It ends with the best epoch's averaged weights, and returns their score."""
    average = AveragedModel(learner, multi_avg_fn=get_ema_multi_avg_fn(1 - 0.5 / len(epochs[0])))
    optimizer = torch.optim.AdamW(learner.parameters(), betas=(0.9, 0.95), weight_decay=0.05, fused=True)
    steps = sum(map(len, epochs))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, total_steps=steps, pct_start=0.05, cycle_momentum=False
    )
    best_score, best = -1.0, {}
    with progress_bar("Training the parser", steps) as advance:
        for epoch, losses in enumerate(epochs, 1):
            for loss in losses:
                optimizer.zero_grad()
                loss().backward()
                nn.utils.clip_grad_norm_(scorer.parameters(), 2.0)
                optimizer.step()
                schedule.step()
                average.update_parameters(learner)
                advance(1)
            score = score_of(cast(Learner, average.module))
            log.info("epoch", epoch=epoch, dev_uas=round(score, 4))
            if score > best_score:
                best_score, best = score, deepcopy(average.module.state_dict())
    learner.load_state_dict(best)
    return best_score


def train_parser(
    train: Sequence[Sentence], dev: Sequence[Sentence], folder: Path, epochs: int, seed: int, vectors: str
) -> float:
    """Write the table and the accurate network to `folder`, and return the UAS on `dev`."""
    with seeded(seed) as random:
        vocabulary, pretrained = _vocabulary(_Treebank.of(train).words, vectors)
        treebank, dev_treebank, index = _with_lowered(train, random), _Treebank.of(dev), KeyIndex(vocabulary)
        features = _features(treebank.words, index)
        learner = _Learner(table_size(vocabulary), pretrained, (treebank.tags.max(axis=0) + 1).tolist())
        losses = [partial(learner.loss, features, treebank, each) for each in _batches(treebank.words)]
        score = _fit(
            learner,
            [[losses[n] for n in random.permutation(len(losses))] for _ in range(epochs)],
            lambda own: _attachment_score(own.scorer, own.whole_table(), index, dev_treebank),
            learner.scorer,
        )
        folder.mkdir(parents=True, exist_ok=True)
        table = learner.whole_table()
        write_arrays(folder / TABLE_FILE, vocabulary=vocabulary, table=table.half().numpy())
        _export(learner.scorer, table, features, treebank.words, folder / GRAPH_FILE)
    return score


def train_quick_parser(
    train: Sequence[Sentence],
    dev: Sequence[Sentence],
    texts: Sequence[str],
    folder: Path,
    epochs: int,
    seed: int,
) -> float:
    """Add the quick network to `folder`. It also learns the accurate one's parses of `texts`, and keeps the table."""
    arrays = load_file(folder / TABLE_FILE)
    table, index = torch.from_numpy(arrays["table"]).float(), KeyIndex(arrays["vocabulary"])

    def losses_on(words: Words, heads: Ints) -> list[Callable[[], Tensor]]:
        features = torch.from_numpy(_features(words, index))

        def loss(bucket: Bucket) -> Tensor:
            rows = features[torch.from_numpy(bucket.words.ravel())]
            rows[torch.rand(len(rows)) < _QUICK_WORD_DROPOUT, 0] = UNKNOWN_WORD
            vectors = nn.functional.embedding_bag(rows, table, mode="sum").unflatten(0, bucket.words.shape)
            return _arc_loss(scorer, scorer.encode(vectors, torch.from_numpy(bucket.lengths)), heads, bucket)

        return [partial(loss, each) for each in _batches(words)]

    with seeded(seed) as random:
        scorer, treebank, dev_treebank = (
            ConvolutionalScorer(_WIDTH),
            _with_lowered(train, random),
            _Treebank.of(dev),
        )
        losses, taught = losses_on(treebank.words, treebank.heads), []
        if texts:
            parses = BuiltinParser(folder).parse(texts)
            taught = losses_on(parses.words, numbered_heads(parses))
        # An epoch has the whole treebank, and at most as much again of the texts.
        mixed = [
            losses + [taught[n] for n in random.permutation(len(taught))[: len(losses)]]
            for _ in range(epochs)
        ]
        score = _fit(
            scorer,
            [[own[n] for n in random.permutation(len(own))] for own in mixed],
            lambda own: _attachment_score(own, table, index, dev_treebank),
            scorer,
        )
        _export(scorer, table, _features(treebank.words, index), treebank.words, folder / QUICK_GRAPH_FILE)
    return score


def _features(words: Words, vocabulary: KeyIndex) -> Ints:
    """[words, features] rows of the table."""
    return np.column_stack([type_rows(words, vocabulary)[words.types], shape_rows(words)])


def _batches(words: Words) -> list[Bucket]:
    return list(buckets(words.sentence_bounds, _BATCH_WORDS, _BATCH_WORDS))


def _with_lowered(train: Sequence[Sentence], random: np.random.Generator) -> _Treebank:
    return _Treebank.of(
        [*train, *(_lowered(each, random) for each in train if random.random() < _LOWERED_SHARE)]
    )


def _vocabulary(words: Words, source: str) -> tuple[Keys, Floats]:
    """The treebank's repeated words and then the vectors' own commonest, sorted by key, with their vectors."""
    counts = np.bincount(words.types)
    repeated = words.spell_types(np.argsort(-counts, kind="stable")[: np.sum(counts > 1)])
    vectors = load_vectors(source, {}, repeated)
    others = (piece for piece in vectors.tokenizer.pieces() if piece.isalpha() and len(piece) > 1)
    chosen = Words.given([list(dict.fromkeys([*repeated, *others]))[:_MOST_WORDS]])
    table = vectors.look_up(chosen)[0]
    return chosen.type_keys, table / np.float32(table.shape[1] ** 0.5)


def _lowered(sentence: Sentence, random: np.random.Generator) -> Sentence:
    """A copy in lower case, half of the time without the punctuation that heads nothing."""
    words, heads = sentence.words, {"0", *sentence.column(HEAD)}
    if random.random() < 0.5:
        words = [word for word in words if word[UPOS] != "PUNCT" or word[0] in heads or word[HEAD] == "0"]
    numbers = {"0": "0"} | {word[0]: str(number) for number, word in enumerate(words, 1)}
    return Sentence(
        lines=[
            [
                numbers[word[0]],
                word[FORM].lower(),
                *word[FORM + 1 : HEAD],
                numbers[word[HEAD]],
                *word[DEPREL:],
            ]
            for word in words
        ]
    )


def _export(scorer: HeadScorer, table: Tensor, features: Ints, words: Words, path: Path) -> None:
    sample = next(buckets(words.sentence_bounds, _SAMPLE_WORDS, _SAMPLE_WORDS))
    scorer.quantize(
        table[torch.from_numpy(features[sample.words])].sum(dim=2), torch.from_numpy(sample.lengths)
    )
    export(scorer, {"vectors": (torch.zeros(5, 3, _WIDTH), 2), "lengths": (torch.tensor([5, 4, 2]), 1)}, path)
