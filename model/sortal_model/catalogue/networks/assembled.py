"""A network made of the parts that a recipe names."""

import numpy as np
import torch
from torch import Tensor, nn

from sortal_model.catalogue import parts
from sortal_model.catalogue.builders import build
from sortal_model.catalogue.networks import attention, convolutions, encoders, messages, readouts, sequences  # noqa: F401
from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context, Neighbourhood
from sortal_model.networks.layers import Dropout
from sortal_model.networks.trainable import Trainable
from sortal_model.parsing.parses import Parses


class Assembled(Trainable):
    """Each text is a graph of its own."""

    plan: parts.Assembly

    def __init__(self, context: Context) -> None:
        super().__init__()
        plan = self.plan = context.plan
        self.statistics, self.source = context.statistics, context.source
        self.encoder = CataloguePart.made(plan.encoder, context)
        self.layers, width = nn.ModuleList(), self.encoder.width
        for layer in plan.layers:
            self.layers.append(made := CataloguePart.made(layer, width, context))
            width = made.width
        self.readout = CataloguePart.made(plan.readout, width, context)
        self._dropout = Dropout(plan.schedule.dropout)

    def forward(self, parses: Parses, presence: Tensor | None = None) -> Tensor:
        batch = self._batch_of(parses, presence)
        is_read = torch.from_numpy(
            (np.diff(batch.graph.bounds) > 0) & (np.diff(parses.words.text_bounds) > 0)
        )
        prior = torch.from_numpy(self.statistics.prior).expand(len(is_read), -1)
        if not is_read.any():
            return prior
        batch.steps = self._steps_of(batch)
        return self.readout(batch).where(is_read[:, None], prior)

    def extra_loss(self) -> Tensor | float:
        return sum(layer.loss for layer in self.layers)  # type: ignore[misc]

    def _batch_of(self, parses: Parses, presence: Tensor | None = None) -> Batch:
        return Batch(build(self.plan.builder, parses, self.statistics), parses.words, presence)

    def _steps_of(self, batch: Batch) -> list[Tensor]:
        batch.steps = [self.encoder(batch)]
        return self._through_layers(batch.steps, batch)

    def _through_layers(self, steps: list[Tensor], graph: Neighbourhood) -> list[Tensor]:
        """Adds to `steps`, which has the encoder's."""
        for number, layer in enumerate(self.layers):
            steps.append(layer(self._dropout(steps[-1]) if number else steps[-1], graph))
        return steps

    def label_weights(self) -> dict[str, nn.Parameter]:
        found = super().label_weights()
        for number, (plan, layer) in enumerate(zip(self.plan.layers, self.layers, strict=True)):
            if plan.get("width") == "labels":
                found.update(layer.named_parameters(f"layers.{number}"))
        return found

    def place_on(self, device: str) -> None:
        """Only a transformer gains from a GPU here."""
        if isinstance(self.source, nn.Module):
            self.source.to(device)
