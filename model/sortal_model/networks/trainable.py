from torch import Tensor, nn

from sortal_model.arrays import Ints
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import AnyPlan


class Trainable(nn.Module):
    """What the fitting loop knows of a network, whose `forward` takes parses to [texts, labels] logits.

    A pretrained transformer is its `source`. The weights with a row for each label are in `readout.output`.
    Those whose names begin with an underscore are for training alone, and are not saved.
    """

    plan: AnyPlan

    def of_examples(self, parses: Parses, numbers: Ints) -> Tensor:
        """In training. `numbers` tells which of the examples these are."""
        return self(parses)

    def extra_loss(self) -> Tensor | float:
        """What the last pass in training adds to each example's loss."""
        return 0.0

    def place_on(self, device: str) -> None:
        self.to(device)

    def settle(self) -> None:
        """Get ready to score new texts with the present weights."""
        self.eval()

    def label_weights(self) -> dict[str, nn.Parameter]:
        return {name: own for name, own in self.named_parameters() if name.startswith("readout.output.")}
