"""The built-in parser on ud-ewt/test.conllu.gz: from the treebank's words, and from raw text."""

import gzip
from itertools import accumulate, pairwise

from common import arguments, percent, report, sortal
from sortal_model.parsing.builtin import BuiltinParser
from sortal_model.parsing.conllu import FORM, HEAD, Sentence, read_sentences, to_sentences
from sortal_model.text.words import Words


def spans_and_arcs(sentences: list[Sentence]) -> tuple[set, set, set]:
    """Words, sentences and arcs, placed by counting the characters that are not spaces."""
    words, wholes, arcs, position = set(), set(), set(), 0
    for sentence in sentences:
        edges = list(
            accumulate((len("".join(form.split())) for form in sentence.column(FORM)), initial=position)
        )
        spans = [None, *pairwise(edges)]
        words.update(spans[1:])
        wholes.add((position, position := edges[-1]))
        arcs.update(
            (span, spans[int(head)]) for span, head in zip(spans[1:], sentence.column(HEAD), strict=True)
        )
    return words, wholes, arcs


def paragraphs(sentences: list[Sentence]) -> list[str]:
    texts = []
    for sentence in sentences:
        if any(comment.startswith(("# newpar", "# newdoc")) for comment in sentence.comments):
            texts.append("")
        texts[-1] += next(c for c in sentence.comments if c.startswith("# text = ")).removeprefix("# text =")
    return texts


treebank = arguments(__doc__).parse_args().data / "ud-ewt" / "test.conllu.gz"
with gzip.open(treebank, "rt", encoding="utf-8") as lines:
    gold = list(read_sentences(lines))
texts = paragraphs(gold)
quick, names = BuiltinParser(quick=True), [""] * len(texts)
own_words = Words.given([sentence.column(FORM) for sentence in gold])
for given, parsed in {
    "The treebank's words and sentences": list(read_sentences(sortal("parse", treebank).output.split("\n"))),
    "Raw paragraphs": list(to_sentences(BuiltinParser().parse(texts), names)),
    "The quick network, on the treebank's words": list(
        to_sentences(quick.attach(own_words), [""] * len(gold))
    ),
    "The quick network, on raw paragraphs": list(to_sentences(quick.parse(texts), names)),
}.items():
    pairs = zip(spans_and_arcs(gold), spans_and_arcs(parsed), strict=True)
    word_f1, sentence_f1, uas = (2 * len(true & found) / (len(true) + len(found)) for true, found in pairs)
    report(
        "parser",
        given,
        {"UAS": percent(uas), "Word F1": percent(word_f1), "Sentence F1": percent(sentence_f1)},
    )
