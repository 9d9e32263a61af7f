"""The fitting loop for networks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import structlog
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from sortal_model.arrays import Flags, Floats, Ints
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.trainable import Trainable
from sortal_model.networks.transformer import Transformer
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import AnyPlan, NetworkPlan
from sortal_model.recipes.schedules import Schedule
from sortal_model.runtime.batches import in_batches
from sortal_model.version.reports import Epoch
from sortal_services.progress import progress_bar
from sortal_training.fit.targets import Targets, score_of
from sortal_training.fit.torch_setup import device, halved_precision

log = structlog.get_logger()

# With fewer held-out examples their loss is mostly noise, so a set number of epochs is run.
_FEWEST_FOR_STOPPING = 20
_EPOCHS_WITHOUT_STOPPING = 30
# A small set gets smaller batches, so that an epoch still teaches something.
_FEWEST_STEPS_AN_EPOCH = 40
_WORDS_AT_ONCE = 20_000
_WORDS_AT_ONCE_IN_A_TRANSFORMER = 2500
_WARMING_UP = 0.1
_FURTHER_EPOCHS = 4
_FURTHER_RATE = 0.5
_OLD_FOR_EACH_NEW = 4
# With fewer, a handful of corrections, wrong ones too, pull the network away from all else that it knows.
_FEWEST_REPLAYED = 1200
_TAUGHT_EPOCHS, _TAUGHT_RATE, _TAUGHT_WORDS = 8, 3, 5_000_000


@dataclass(frozen=True)
class Labelled:
    parses: Parses
    labels: Targets

    def take(self, chosen: Ints) -> Labelled:
        return Labelled(self.parses.take(chosen), self.labels[chosen])

    def pieces(self, chosen: Ints, plan: AnyPlan) -> Iterator[Ints]:
        """The chosen examples, a few at a time, so that a batch of long texts needs no more memory."""
        texts = self.parses.words.texts
        words = _WORDS_AT_ONCE_IN_A_TRANSFORMER if plan.transformer else _WORDS_AT_ONCE
        return map(np.array, in_batches(chosen.tolist(), words, lambda index: len(texts[index])))


def is_wide(plan: AnyPlan) -> bool:
    """Whether its time goes to matrix products, so that threads and halved precision pay."""
    return plan.is_wide if isinstance(plan, NetworkPlan) else plan.transformer is not None


def fit_afresh(
    network: Trainable, train: Labelled, held_out: Labelled, random: np.random.Generator
) -> list[Epoch]:
    """Ends with the weights that had the lowest held-out loss, unless the rate fades."""
    schedule = network.plan.schedule
    if train.labels.are_independent:  # or the first epochs would go to learning that most labels are rare
        [bias] = (own for name, own in network.label_weights().items() if name.endswith("bias"))
        bias.data.copy_(torch.from_numpy(train.labels.prior()))
    epochs = [random.permutation(len(train.labels)) for _ in range(schedule.most_epochs)]
    if len(held_out.labels) >= _FEWEST_FOR_STOPPING and not schedule.fading:
        return _fit(network, train, epochs, held_out, rate=1)
    return _fit(network, train, epochs[:_EPOCHS_WITHOUT_STOPPING], None, rate=1)


def fit_further(
    network: Trainable, train: Labelled, is_new: Flags, random: np.random.Generator
) -> list[Epoch]:
    """A few gentle epochs over the new examples, each with a fresh sample of old ones so that they are not forgotten.

    It does not stop early: the gate is about to judge it on the same held-out examples.
    """
    new, old = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    if not len(new):
        return []
    replayed = min(len(old), max(_FEWEST_REPLAYED, _OLD_FOR_EACH_NEW * len(new)))
    epochs = [
        random.permutation(np.concatenate([new, random.choice(old, replayed, replace=False)]))
        for _ in range(_FURTHER_EPOCHS)
    ]
    return _fit(network, train, epochs, None, _FURTHER_RATE)


def fit_taught(network: LstmGat, lesson: Labelled, random: np.random.Generator) -> list[Epoch]:
    """A teacher's probabilities are smooth, and too many to overfit. So little is dropped, and nothing stops it."""
    schedule = replace(
        network.plan.schedule,
        batch_size=96,
        most_words=_TAUGHT_WORDS,
        fading=True,
        label_smoothing=0,
        average_weights=False,
        dropout=0,
        word_dropout=0.1,
        table_dropout=0.1,
    )
    network.follow(schedule)
    return fit_for(network, lesson, _TAUGHT_EPOCHS, _TAUGHT_RATE, random)


def fit_for(
    network: Trainable, train: Labelled, epochs: int, rate: float, random: np.random.Generator
) -> list[Epoch]:
    return _fit(network, train, [random.permutation(len(train.labels)) for _ in range(epochs)], None, rate)


def _fit(
    network: Trainable,
    train: Labelled,
    epochs: Sequence[Ints],
    held_out: Labelled | None,
    rate: float,
) -> list[Epoch]:
    """Each epoch is a list of examples. With `held_out` it stops early. Leaves the network on the CPU."""
    schedule = network.plan.schedule
    if schedule.most_words:
        words_an_epoch = int(np.diff(train.parses.words.text_bounds)[epochs[0]].sum())
        epochs = epochs[: max(1, schedule.most_words // max(1, words_an_epoch))]
    size = len(epochs[0]) * (schedule.whole_steps or 1)
    steps = len(_batches(epochs[0], schedule))
    network.place_on(device())
    optimizer = _optimizer(network, rate)
    rates = LambdaLR(optimizer, lambda step: _faded(step / (steps * len(epochs))) if schedule.fading else 1)
    weights = [parameter.data for parameter in network.parameters()]
    trained, averaged = nn.ParameterList(network.parameters()), None
    if schedule.average_weights:  # over about the last half of an epoch
        averaged = AveragedModel(trained, multi_avg_fn=get_ema_multi_avg_fn(1 - min(1.0, 2 / steps)))
        averaged.update_parameters(trained)
    average = [parameter.data for parameter in (averaged or network).parameters()]
    best, lowest_loss, best_epoch = average, math.inf, 0
    curve = []
    for epoch, order in enumerate(epochs, 1):
        network.train()
        training_loss = 0.0
        with progress_bar(f"Epoch {epoch} of at most {len(epochs)}", steps) as advance:
            for batch in _batches(order, schedule):
                training_loss += _step(network, optimizer, train, batch, schedule)
                rates.step()
                if averaged:
                    averaged.update_parameters(trained)
                advance(1)
        for group in optimizer.param_groups:
            group["weight_decay"] *= schedule.loosening
        if held_out is None:
            log.info("epoch", epoch=epoch, of=len(epochs))
            curve.append(Epoch(round(training_loss / size, 4)))
            continue
        latest = _copies(weights)
        torch._foreach_copy_(weights, average)
        loss, score = _report(epoch, logits_of(network, held_out), held_out.labels)
        curve.append(Epoch(round(training_loss / size, 4), round(loss, 4), score))
        if loss < lowest_loss:
            best, lowest_loss, best_epoch = _copies(weights), loss, epoch
        elif epoch - best_epoch >= schedule.patience:
            break
        torch._foreach_copy_(weights, latest)
    torch._foreach_copy_(weights, best)
    network.cpu()
    return curve


def _batches(order: Ints, schedule: Schedule) -> list[Ints]:
    if schedule.whole_steps:
        return [np.sort(order)] * schedule.whole_steps
    fewest = min(_FEWEST_STEPS_AN_EPOCH, math.ceil(len(order) / 2))
    return np.array_split(order, max(math.ceil(len(order) / schedule.batch_size), fewest))


def _optimizer(network: Trainable, rate: float) -> torch.optim.Optimizer:
    plan = network.plan
    rates = {"table": plan.schedule.table_rate}  # by a part of a weight's name
    if plan.transformer and isinstance(source := network.source, Transformer):
        rates["source."] = plan.transformer.learning_rate * (384 / source.width) ** 1.5
    by_rate = defaultdict(list)
    for name, weight in network.named_parameters():
        own = next((own for part, own in rates.items() if own and part in name), plan.schedule.learning_rate)
        by_rate[own].append(weight)
    groups = [{"params": weights, "lr": rate * own} for own, weights in by_rate.items()]
    return torch.optim.Adam(groups, weight_decay=plan.schedule.weight_decay, fused=True)


def _faded(progress: float) -> float:
    return min(progress / _WARMING_UP, (1 - progress) / (1 - _WARMING_UP))


def _copies(weights: list[Tensor]) -> list[Tensor]:
    return [weight.clone() for weight in weights]


def _step(
    network: Trainable, optimizer: torch.optim.Optimizer, train: Labelled, batch: Ints, schedule: Schedule
) -> float:
    """Returns the batch's summed loss."""
    optimizer.zero_grad()
    total = 0.0
    plan = network.plan
    for piece in [batch] if schedule.whole_steps else train.pieces(batch, plan):
        with halved_precision(is_wide(plan)):
            logits = network.of_examples(train.parses.take(piece), piece)
        loss = _loss(logits.float(), train.labels[piece], schedule.label_smoothing)
        if loss.requires_grad:  # unless the network knows no word of these
            ((loss + len(piece) * network.extra_loss()) / len(batch)).backward()
        total += loss.item()
    nn.utils.clip_grad_norm_(network.parameters(), 5.0)
    optimizer.step()
    return total


def _loss(logits: Tensor, targets: Targets, smoothing: float = 0) -> Tensor:
    """Summed over the examples."""
    labels = torch.from_numpy(targets.values).to(logits.device)
    if not targets.are_independent:
        return nn.functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    smoothed = labels * (1 - smoothing) + smoothing / labels.shape[1]
    return nn.functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum")


def _report(epoch: int, logits: Floats, labels: Targets) -> tuple[float, float]:
    """The loss and the score."""
    loss = float(_loss(torch.from_numpy(logits), labels)) / len(labels)
    score = score_of(logits, labels)
    measure = "held_out_micro_f1" if labels.are_independent else "held_out_accuracy"
    log.info("epoch", epoch=epoch, held_out_loss=round(loss, 4), **{measure: score})
    return loss, score


@torch.no_grad()
def logits_of(network: Trainable, examples: Labelled) -> Floats:
    network.settle()
    pieces = examples.pieces(np.arange(len(examples.labels)), network.plan)
    with halved_precision(is_wide(network.plan)):
        parts = [network(examples.parses.take(piece)) for piece in pieces]
    return torch.cat(parts).float().cpu().numpy()
