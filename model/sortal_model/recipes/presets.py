"""The recipes by name, with any changes to their networks: `fast`, or `paper:pooling=mean,layers=1`."""

from msgspec.structs import replace

from sortal_model.catalogue.systems import CATALOGUE
from sortal_model.errors import SortalError
from sortal_model.recipes.plans import Attention, CascadePlan, NetworkPlan, NgramPlan, Recipe
from sortal_model.recipes.schedules import Schedule, TransformerPlan

USUAL_NGRAMS = NgramPlan(stem_length=6, lead_words=20)

FAST = Recipe(
    "fast",
    "LSTM-GAT sized for a CPU, blended with the linear recipe",
    network=NetworkPlan(
        vector_width=64,
        lstm_width=124,
        lstm_both_ways=True,
        lstm_reads="sentence",
        layers=(Attention(heads=8, width=8), Attention(heads=1, width=128)),
        places=True,
        eight_bits=True,
        quick_parser=True,
        schedule=Schedule(
            learning_rate=2e-3,
            weight_decay=1e-5,
            batch_size=32,
            most_epochs=30,
            most_words=60_000_000,
            patience=4,
            dropout=0.15,
            word_dropout=0.2,
            table_dropout=0.3,
            label_smoothing=0.05,
            average_weights=True,
        ),
    ),
    ngrams=USUAL_NGRAMS,
)
LINEAR = Recipe(
    "linear", "TF-IDF of words, stems and word pairs with a linear head; no parse", ngrams=USUAL_NGRAMS
)
CASCADE = Recipe(
    "cascade",
    "The linear recipe answers when it is sure; the rest goes on to fast, and then to a sentence encoder",
    network=FAST.network,
    ngrams=LINEAR.ngrams,
    cascade=CascadePlan((LINEAR.name, FAST.name, "encoder")),
)
BALANCED = Recipe(
    "balanced",
    "fast, taught by a sentence encoder, which also answers where fast is unsure",
    network=FAST.network,
    ngrams=FAST.ngrams,
    cascade=CascadePlan((FAST.name, "encoder")),
)
PAPER = Recipe(
    "paper",
    "LSTM-GAT at its published size and training settings",
    network=NetworkPlan(
        vector_width=0,
        lstm_width=300,
        lstm_both_ways=False,
        lstm_reads="document",
        # The paper does not give the first layer's width; it keeps about the LSTM's.
        layers=(Attention(heads=8, width=38), Attention(heads=1, width=0)),
        schedule=Schedule(
            learning_rate=5e-4,
            weight_decay=1e-4,
            batch_size=32,
            most_epochs=100,
            patience=10,
            dropout=0.5,
            average_weights=True,
            table_rate=1e-3,
        ),
    ),
)

ACCURATE = Recipe(
    "accurate",
    "A small pretrained transformer under the graph layers, blended with the linear recipe",
    network=NetworkPlan(
        vector_width=0,
        lstm_width=0,
        lstm_both_ways=False,
        lstm_reads="sentence",
        layers=(Attention(heads=8, width=48), Attention(heads=1, width=384)),
        pooling="mean",
        residual=True,
        transformer=TransformerPlan(),
        schedule=Schedule(
            learning_rate=1e-3,
            weight_decay=0,
            batch_size=16,
            most_epochs=3,
            patience=3,
            dropout=0.1,
            fading=True,
            most_words=2_500_000,
            label_smoothing=0.05,
        ),
    ),
    ngrams=USUAL_NGRAMS,
)

OWN_RECIPES = BALANCED, FAST, LINEAR, CASCADE, ACCURATE, PAPER
DEFAULT_RECIPE = BALANCED.name


RECIPES = {recipe.name: recipe for recipe in (*OWN_RECIPES, *CATALOGUE)}

CHANGES: dict[str, tuple[str, ...] | range] = {
    "bits": ("8", "32"),
    "depth": range(1, 49),
    "edges": ("dependency", "chain", "none"),
    "encoder": ("no",),
    "epochs": range(1, 1001),
    "heads": range(1, 33),
    "layers": ("0", "1", "2"),
    "lstm": ("no",),
    "parser": ("quick", "accurate"),
    "percent": range(1, 100),
    "pooling": ("max", "mean"),
    "size": ("small",),
    "vectors": ("frozen", "tuned"),
}


def recipe_named(name: str) -> Recipe:
    name = name.lower().replace(" ", "")
    base, _, changes = name.partition(":")
    if base not in RECIPES:
        raise SortalError(f"there is no recipe {base!r}; choose from {', '.join(RECIPES)}")
    recipe = RECIPES[base]
    for change in changes.split(",") if changes else ():
        part, _, value = change.partition("=")
        if not recipe.network:
            raise SortalError(f"the recipe {base} has no parts that can be changed after a colon")
        if part not in CHANGES:
            raise SortalError(f"a recipe has no part {part!r}; choose from {', '.join(CHANGES)}")
        if value not in map(str, choices := CHANGES[part]):
            said = (
                f"from {choices[0]} to {choices[-1]}" if isinstance(choices, range) else " or ".join(choices)
            )
            raise SortalError(f"in a recipe, {part} can be {said}")
        if part not in ("percent", "encoder"):
            recipe = replace(recipe, name=name, network=_changed(recipe.network, part, value))
        elif not (recipe.cascade and recipe.begins_linear):
            raise SortalError(f"{part} is a part of a cascade, and the recipe {base} is none")
        else:
            own = recipe.cascade
            own = (
                replace(own, share=int(value) / 100)
                if part == "percent"
                else replace(own, stages=own.stages[:2])
            )
            recipe = replace(recipe, name=name, cascade=own)
    return recipe


def _changed(plan: NetworkPlan, part: str, value: str) -> NetworkPlan:
    match part:
        case "bits":
            return replace(plan, eight_bits=value == "8")
        case "depth":
            if not plan.transformer:
                raise SortalError("depth counts a transformer's layers, and this recipe has none")
            return replace(plan, transformer=replace(plan.transformer, depth=int(value)))
        case "epochs":
            return replace(plan, schedule=replace(plan.schedule, most_epochs=int(value)))
        case "parser":
            return replace(plan, quick_parser=value == "quick")
        case "size":
            if not plan.vector_width:
                raise SortalError("only fast, balanced and cascade come in a small size")
            layers = (Attention(heads=4, width=8), Attention(heads=1, width=64))[: len(plan.layers)]
            return replace(plan, vector_width=46, lstm_width=plan.lstm_width and 60, layers=layers)
        case "vectors":
            if not plan.uses_vectors:
                raise SortalError("this recipe has a transformer in place of word vectors")
            return replace(plan, tunes_vectors=value == "tuned")
        case "lstm":
            return replace(plan, lstm_width=0)
        case "layers":
            return replace(plan, layers=plan.layers[: int(value)])
        case "heads":  # of the first layer, which stays about as wide
            first = [Attention(int(value), each.heads * each.width // int(value)) for each in plan.layers[:1]]
            return replace(plan, layers=(*first, *plan.layers[1:]))
    return replace(plan, **{part: value})
