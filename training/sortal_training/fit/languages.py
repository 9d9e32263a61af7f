"""The languages of a set of examples, and the parser, vectors and n-grams that suit them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import structlog
from msgspec import structs

from sortal_model.parsing.choice import ParserChoice, codes_in
from sortal_model.recipes.plans import Recipe
from sortal_model.runtime.batches import in_batches
from sortal_model.text.cleaning import Cleaning
from sortal_model.text.languages import language_of, plain_code
from sortal_model.text.preparing import prepared
from sortal_training.examples.example import Example
from sortal_training.fit.options import DEFAULT_ENCODER, MULTILINGUAL_ENCODER, Choices, FitOptions

log = structlog.get_logger()

_MOST_TEXTS_READ = 50_000
_WORDS_TO_TELL = 60
# A language is seen if it has this share of the texts, or this many. Fewer may be the detector's own mistakes.
_SEEN_SHARE, _SEEN_TEXTS = 0.01, 100
_MOSTLY_ENGLISH = 0.9
_SHARE_WORTH_A_PARSER = 0.05
_LETTER_GRAMS = (3, 5)


def languages_in(examples: Sequence[Example], cleaning: Cleaning) -> dict[str, float]:
    """Each one's share, commonest first. Empty if the texts are in none that can be told."""
    some = sorted((each.text for each in examples), key=len)[:: -(-len(examples) // _MOST_TEXTS_READ) or 1]
    sample = sorted((text for each in some if isinstance(text := prepared(each, cleaning), str)), key=len)
    found = [language_of(text) for text in sample]
    counts = Counter(found)
    # Texts that are too short to tell alone can be told together.
    untold = (text for text, language in zip(sample, found, strict=True) if language is None)
    for several in in_batches(untold, _WORDS_TO_TELL, len):
        counts[language_of(". ".join(several))] += len(several)
    least = min(_SEEN_TEXTS, _SEEN_SHARE * len(sample))
    seen = {language: count for language, count in counts.most_common() if language and count >= least}
    if sum(seen.values()) < len(sample) / 2:
        return {}
    return {language: round(count / sum(seen.values()), 3) for language, count in seen.items()}


def suited(recipe: Recipe, choices: Choices, examples: Sequence[Example]) -> tuple[Recipe, FitOptions]:
    """Settles whatever the user left open."""
    options = choices.options
    found = languages_in(examples, options.cleaning)
    if choices.language:
        codes = codes_in(choices.language)
        shares: Mapping[str, float] = dict.fromkeys(codes, 1 / len(codes))
    else:
        shares = found or {"en": 1}
        codes = [code for code, share in shares.items() if share >= _SHARE_WORTH_A_PARSER] or list(shares)[:1]
    is_english = sum(share for code, share in shares.items() if plain_code(code) == "en") >= _MOSTLY_ENGLISH
    name = choices.parser or ("builtin" if is_english or choices.parser_folder else "chain")
    # The built-in parser is English by its nature, so asking for it on other text is no contradiction.
    language = "en" if name == "builtin" and (is_english or not choices.language) else ",".join(codes)
    usual = DEFAULT_ENCODER if is_english else MULTILINGUAL_ENCODER
    encoder, teacher = _encoders(recipe, choices, usual)
    options = replace(
        options,
        parser=ParserChoice(
            name, language, choices.parser_folder, bool(recipe.network and recipe.network.quick_parser)
        ),
        vectors=choices.vectors or usual,
        encoder=encoder,
        teacher=teacher,
        languages=tuple(dict.fromkeys([*found, *map(plain_code, codes if choices.language else ())])),
    )
    if recipe.ngrams and not is_english:  # where words change their endings, or have no spaces between them
        recipe = structs.replace(recipe, ngrams=structs.replace(recipe.ngrams, letters=_LETTER_GRAMS))
    if recipe.network and name == "chain":
        recipe = structs.replace(recipe, network=structs.replace(recipe.network, joins_letters=True))
    if recipe.assembly and name == "chain":
        recipe = structs.replace(recipe, assembly=structs.replace(recipe.assembly, joins_letters=True))
    chosen = {"parser": name, "vectors": options.source_for(recipe.plan)} if recipe.plan else {}
    log.info("languages", **{"given" if choices.language else "found": ",".join(shares)}, **chosen)
    return recipe, options


def _encoders(recipe: Recipe, choices: Choices, usual: str) -> tuple[str, str | None]:
    """The one to serve, and the one to learn from. Whoever names only vectors may be offline, and gets no download."""
    encoder = choices.encoder or usual
    is_asked_for = choices.teacher or choices.encoder or choices.wants_teaching
    if not recipe.can_be_taught or not (recipe.ends_in_encoder or is_asked_for):
        return encoder, None
    if choices.vectors and not choices.encoder:
        from sortal_training.pretrained.encoders import can_be_run, names_an_encoder  # brings torch

        if names_an_encoder(choices.vectors) and can_be_run(choices.vectors):
            encoder = choices.vectors
        elif not is_asked_for:
            return encoder, None
    return encoder, choices.teacher or encoder
