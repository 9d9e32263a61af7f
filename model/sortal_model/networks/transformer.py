"""A pretrained transformer, as the source of each word's vector. No code that comes with one is run."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sortal_model.arrays import Flags, Ints, owners
from sortal_model.errors import SortalError
from sortal_model.networks.fused_attention import fuse_attention
from sortal_model.networks.layers import Dropout, checkpointed
from sortal_model.networks.quantization import quantize_linear_layers
from sortal_model.runtime.batches import buckets
from sortal_model.text.word_pieces import WindowCutter, Windows
from sortal_model.text.words import Words

CONFIG_FILE = "config.json"
# On a CPU, fused attention trains a third slower than the plain kind.
OPTIONS = {"trust_remote_code": False, "dtype": "float32", "attn_implementation": "eager"}
_BUCKET_SIZES = {"most_words": 1024, "call_cost": 48}
_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")  # in a weight's name

# The fastest first. "mixed" is int8, except for the feed-forward blocks' output layers.
Precision = Literal["int8", "mixed", "float32"]


def blank_encoder(config: Path) -> Any:
    return auto_model().from_config(config_in(config), **OPTIONS)


def auto_model() -> Any:
    import transformers  # takes seconds

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModel


def config_in(path: Path) -> Any:
    """Only an encoder in BERT's manner. Some other kinds fetch parts from the hub when they are made."""
    from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig

    try:
        config: Any = AutoConfig.from_pretrained(path, trust_remote_code=False)
    except ValueError, OSError:
        config = None
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_encoder_decoder", False):
        raise SortalError(f"{path} describes no encoder in BERT's manner that transformers has built in")
    config.name_or_path = ""  # a path of this machine
    # Attention weights outnumber all other states, so dropping some would cost most.
    for name in ("attention_probs_dropout_prob", "attention_dropout"):
        if hasattr(config, name):
            setattr(config, name, 0.0)
    return config


class Extra(NamedTuple):
    """Further vectors, which a transformer reads after each window's first piece."""

    rows: Tensor  # [words, any width]
    # From the windows' [windows, steps, width] vectors and each word's row at its first piece.
    vectors: Callable[[Tensor, Tensor], Tensor]


class Transformer(nn.Module):
    def __init__(self, body: Any, cutter: WindowCutter) -> None:
        """`body` is an encoder from the transformers library."""
        super().__init__()
        self.body, self.cutter = body, cutter
        self.width: int = body.config.hidden_size
        self.depth: int = body.config.num_hidden_layers
        for parent in list(body.modules()):
            for name, child in parent.named_children():
                if isinstance(child, nn.Dropout):
                    setattr(parent, name, Dropout(child.p))
        # Left as they are, pieces that the examples lack still fit those that they have.
        body.get_input_embeddings().requires_grad_(False)

    def forward(self, pieces: Tensor) -> Tensor:
        """Windows of one length: [windows, steps] to [windows * steps, width]."""
        return self.body(input_ids=pieces).last_hidden_state.flatten(0, 1)

    def keeping(self, layers: Sequence[int]) -> Transformer:
        """A copy with only these layers. The first must be among them, since some encoders make it differently."""
        config, weights = deepcopy(self.body.config), self.body.state_dict()
        for name in ("layer_types", "attention_window"):
            if isinstance(setting := getattr(config, name, None), list):
                setattr(config, name, [setting[layer] for layer in layers])
        config.num_hidden_layers = len(layers)
        body = auto_model().from_config(config, **OPTIONS)
        body.load_state_dict(
            {
                name: weights[_LAYER_NUMBER.sub(lambda found: str(layers[int(found[0])]), name, count=1)]
                for name in body.state_dict()
            }
        )
        return Transformer(body, self.cutter)

    def to_serve(self, sample: Words, precision: Precision) -> Transformer:
        """Return a copy to export, with quantization ranges that cover `sample`."""
        served = Transformer(deepcopy(self.body), self.cutter).eval()
        if precision != "float32":
            quantize_linear_layers(
                served, lambda: served.of_words(sample), skip_down_projections=precision == "mixed"
            )
        fuse_attention(served.body)
        return served

    def of_words(self, words: Words) -> Tensor:
        """[words, width] the state of each word's first piece."""
        windows = self.cutter.cut(words)
        return self.states_of(windows, windows.of_word, None)

    def of_windows(self, words: Words, presence: Tensor | None, extra: Extra | None = None) -> Tensor:
        """[words, width] the first state of each word's window. `presence` [words] scales its first piece."""
        windows = self.cutter.cut(words)
        firsts, pieces = torch.from_numpy(windows.of_word), len(windows.pieces)
        if presence is not None:
            presence = torch.ones(pieces).index_put((firsts,), presence)
        if extra:
            extra = extra._replace(
                rows=extra.rows.new_zeros(pieces, extra.rows.shape[1]).index_add(0, firsts, extra.rows)
            )
        return self.states_of(
            windows, windows.bounds[owners(windows.bounds)[windows.of_word]], presence, extra
        )

    def states_of(
        self, windows: Windows, wanted: Ints, presence: Tensor | None, extra: Extra | None = None
    ) -> Tensor:
        """[wanted pieces, width]. Here `presence` and the `extra` rows are by piece."""
        states, place = [], np.empty(len(windows.pieces), np.int64)
        done = 0
        for bucket in buckets(windows.bounds, **_BUCKET_SIZES):
            pieces, real = bucket.words.T, bucket.real.T  # [windows, steps]
            scales = None if presence is None else presence[pieces][..., None]
            own = extra and extra._replace(rows=extra.rows[pieces] * torch.from_numpy(real)[..., None])
            states.append(checkpointed(self, self._read, windows.pieces[pieces], real, scales, own))
            place[pieces[real]] = done + np.flatnonzero(real)
            done += real.size
        chosen = torch.from_numpy(place[wanted]).to(self.body.device)
        return nn.functional.embedding(chosen, torch.cat(states))

    def _read(self, pieces: Ints, real: Flags, scales: Tensor | None, extra: Extra | None) -> Tensor:
        numbers, mask = (torch.from_numpy(each).to(self.body.device) for each in (pieces, real))
        if scales is None and not extra:
            return self.body(input_ids=numbers, attention_mask=mask).last_hidden_state.flatten(0, 1)
        vectors = self.body.get_input_embeddings()(numbers) * (1 if scales is None else scales)
        added = extra.vectors(vectors, extra.rows).to(vectors) if extra else vectors[:, :0]
        count = added.shape[1]
        states = self.body(
            inputs_embeds=torch.cat([vectors[:, :1], added, vectors[:, 1:]], dim=1),
            attention_mask=nn.functional.pad(mask, (count, 0), value=True),
        ).last_hidden_state
        return torch.cat([states[:, :1], states[:, 1 + count :]], dim=1).flatten(0, 1)

    def save_layout(self, folder: Path) -> None:
        """All but the weights."""
        self.cutter.tokenizer.save(folder)
        self.body.config.to_json_file(folder / CONFIG_FILE)

    @staticmethod
    def blank(folder: Path, window: int) -> Transformer:
        return Transformer(blank_encoder(folder / CONFIG_FILE), WindowCutter.load(folder, window))
