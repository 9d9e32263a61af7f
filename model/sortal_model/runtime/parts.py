"""The one interface through which each part of a version is served."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from sortal_model.arrays import Floats, Ints
from sortal_model.explain.evidence import Attribution
from sortal_model.linear.ngrams import NgramScorer
from sortal_model.linear.pooled import PooledScorer
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import AnyPlan, NetworkPlan
from sortal_model.runtime.exported import ExportedNetwork
from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER, EncoderScorer
from sortal_model.scoring.blend import ENCODER, NETWORK, NGRAMS, POOLED
from sortal_model.version.manifest import Manifest


class Scorer(Protocol):
    def score(self, parses: Parses, activations: list[Any] | None = None) -> Floats:
        """[texts, labels]. It may leave in `activations` what `attribution` will need."""

    def attribution(
        self, parses: Parses, activations: Sequence[Any], labels: Ints, slopes: Floats
    ) -> Attribution:
        """What each word adds to its text's outputs for `labels`, times `slopes`. Both are [texts, a few]."""


def open_parts(folder: Path, manifest: Manifest) -> dict[str, Scorer]:
    recipe, parts = manifest.recipe, dict[str, Scorer]()
    if recipe.ngrams:
        parts[NGRAMS] = NgramScorer.load(folder, recipe.ngrams)
    if recipe.plan:
        parts[NETWORK] = open_network(folder, recipe.plan)
    if recipe.network and POOLED in manifest.blend.weights:
        parts[POOLED] = PooledScorer(folder, recipe.network.joins_letters)
    if ENCODER in manifest.blend.weights:
        parts[ENCODER] = EncoderScorer(folder / ENCODER_FOLDER)
    return parts


def open_network(folder: Path, plan: AnyPlan) -> Scorer:
    if isinstance(plan, NetworkPlan):
        return ExportedNetwork(folder, plan)
    from sortal_model.catalogue.networks.served import ServedAssembly  # brings torch, which takes seconds

    return ServedAssembly(folder, plan)
