import numpy as np
import pytest
import redis
from sklearn.metrics import accuracy_score, f1_score

from sortal import Classifier, SortalError, train
from sortal_model.parsing.builtin import BuiltinParser
from sortal_model.parsing.conllu import FORM, HEAD, numbered_heads, read_sentences
from sortal_model.text.tokenizer import tokenize
from sortal_model.text.words import Words
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.evaluation.scores import score
from sortal_training.pretrained import vector_sources
from sortal_training.pretrained.vector_sources import load_vectors
from support.commands import TEXTS, TRAINING, pairs, run
from support.encoders import write_encoder
from support.treebank import write_treebank

TWO_LABELS = [pair for pair in pairs(TRAINING) if pair[1] in ("login", "shipping")]


@pytest.mark.usefixtures("few_epochs")
@pytest.mark.slow
def test_the_same_seed_gives_the_same_files_with_or_without_the_cache(tmp_path, redis_server):
    train(TWO_LABELS[:30], models=tmp_path, seed=1, redis=redis_server.url)
    assert redis.Redis.from_url(redis_server.url).dbsize() == 30
    train(TWO_LABELS[:30], models=tmp_path, seed=1)
    train(TWO_LABELS[:30], models=tmp_path, seed=2)
    first, again, other = (
        ModelStore(Settings(models=str(tmp_path))).manifest(name).checksums for name in ("v1", "v2", "v3")
    )
    assert first == again != other


@pytest.mark.parametrize("recipe", ["linear", pytest.param("paper", marks=pytest.mark.slow)])
def test_a_recipe_learns(recipe, tmp_path):
    train(TWO_LABELS[:150], models=tmp_path, recipe=recipe)
    results = Classifier.load(tmp_path).classify(text for text, _ in TWO_LABELS[150:])
    assert (
        np.mean([result.label == label for result, (_, label) in zip(results, TWO_LABELS[150:], strict=True)])
        > 0.85
    )


def test_only_the_first_version_or_a_promoted_one_becomes_champion(tmp_path):
    runs = [
        train(TWO_LABELS, models=tmp_path, recipe="linear", promote=promote)
        for promote in (False, False, True)
    ]
    assert [(each.version, each.champion) for each in runs] == [("v1", True), ("v2", False), ("v3", True)]
    assert Classifier.load(tmp_path, "v2").classify(TEXTS[:1])[0].model == "v2"


def test_two_examples_are_enough_and_one_label_is_not(tmp_path):
    examples = [("good film", "Good"), ("bad film", "bad"), ("fine", " good "), ("great", "Good")]
    assert train(examples, models=tmp_path, recipe="linear").labels == ["Good", "bad"]
    assert train(examples[:2], models=tmp_path).scores == {}
    assert Classifier.load(tmp_path, "v2").classify(["bad"])[0].label == "bad"
    with pytest.raises(SortalError, match="different labels"):
        train(examples[2:], models=tmp_path)


@pytest.mark.slow
def test_with_few_examples_a_network_that_only_memorises_gets_little_say(tmp_path):
    # Vectors that tell no two words apart leave the network only each text's length and shape.
    (vectors := tmp_path / "vectors.txt").write_text("a 1 1\nb 1 1\n")
    few = TWO_LABELS[:100]
    train(few, models=tmp_path, recipe="linear")
    blend = train(few, models=tmp_path, recipe="fast", vectors=vectors).manifest.blend
    linear, fast = (
        sum(each.label == label for each, (_, label) in zip(results, TWO_LABELS[100:], strict=True))
        for name in ("v1", "v2")
        for results in [Classifier.load(tmp_path, name).classify(text for text, _ in TWO_LABELS[100:])]
    )
    assert fast >= linear - 1 and blend.weights["ngrams"] > 2


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "word2vec"])
def test_a_vector_file_also_gives_vectors_to_words_that_it_lacks(tmp_path, header):
    (file := tmp_path / "vectors.txt").write_text(f"{header}Refund 1 0\nparcel 0 1\nlogin -1 -1\n")
    words = tokenize(["refund parcel refunded parcell"])
    refund, parcel, refunded, parcell = np.take(*load_vectors(str(file), {}, []).look_up(words), axis=0)
    assert refund.tolist() == pytest.approx([1.5**0.5, 0], abs=1e-3)
    assert refunded @ refund > refunded @ parcel and parcell @ parcel > parcell @ refund


def test_a_vector_files_rare_word_is_kept_though_it_stands_beside_punctuation(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_sources, "_COMMON_WORDS_KEPT", 1)
    (file := tmp_path / "vectors.txt").write_text("the 1 1\nunused 5 5\nsepsis -1 -1\n")
    vectors = load_vectors(str(file), {}, ["Fever (Sepsis), mild"])
    assert vectors.look_up(tokenize(["sepsis"]))[0].tolist() == [[-1, -1]]


def test_a_word_of_several_pieces_gets_its_own_vector_until_no_example_has_it(tmp_path):
    words = tokenize(["pancreatitis hepatitis"])
    key = int(words.type_keys[words.types[0]])
    vectors = load_vectors(str(write_encoder(tmp_path)), {key: "pancreatitis"}, [])
    own, spelt = (
        np.take(*each.look_up(words), axis=0)
        for each in (vectors, vectors.keeping(words.type_keys[words.types[1:]]))
    )
    assert np.array_equal(own[0], vectors.table[-1]) and not np.allclose(own[0], spelt[0])
    assert np.array_equal(own[1], spelt[1])


def test_a_folder_with_only_a_table_gives_that_table(tmp_path):
    (write_encoder(tmp_path) / "config.json").unlink()
    vectors = load_vectors(str(tmp_path), {1: "pancreatitis"}, [])
    assert vectors.table.shape == (len(vectors.tokenizer), 64)


def test_a_bad_vector_source_names_the_cause(tmp_path):
    (file := tmp_path / "vectors.txt").write_text("one 1 0\ntwo 0 x\n")
    with pytest.raises(SortalError, match="line 2"):
        load_vectors(str(file), {}, [])
    with pytest.raises(SortalError, match="is not a file"):
        load_vectors("glove/missing.txt", {}, [])


def test_scores_agree_with_scikit_learn():
    true, predicted = (
        np.random.default_rng(0).choice(list("abcd"), (2, 200), p=[0.6, 0.3, 0.09, 0.01]).tolist()
    )
    scores = score(zip(true, predicted, strict=True))
    assert scores.accuracy == pytest.approx(accuracy_score(true, predicted))
    assert scores.macro_f1 == pytest.approx(f1_score(true, predicted, average="macro"))
    assert scores.weighted_f1 == pytest.approx(f1_score(true, predicted, average="weighted"))


@pytest.mark.slow
def test_the_parser_is_retrained_from_conllu(tmp_path):
    bank, dev = write_treebank(tmp_path / "a.conllu", 2000), write_treebank(tmp_path / "b.conllu", 20, seed=1)
    assert run(
        "train-parser", bank, "--dev", dev, "--out", tmp_path / "new", "--epochs", 5
    ).stdout.startswith("UAS 1.0")

    def without_relations(conllu):
        return [line.split("\t")[:7] for line in conllu.splitlines()]

    parsed = run("parse", dev, "--parser-dir", tmp_path / "new").stdout
    assert without_relations(parsed) == without_relations(dev.read_text())
    gold = list(read_sentences(dev.read_text().splitlines()))
    quick = BuiltinParser(tmp_path / "new", quick=True)
    heads = numbered_heads(quick.attach(Words.given([each.column(FORM) for each in gold])))
    assert quick.identity != BuiltinParser(tmp_path / "new").identity
    assert heads.tolist() == [int(head) for each in gold for head in each.column(HEAD)]


def test_a_recipe_may_limit_its_epochs(tmp_path):
    train(TWO_LABELS[:30], models=tmp_path, recipe="fast:epochs=2")
    assert len(ModelStore(Settings(models=str(tmp_path))).manifest("v1").insight.epochs) == 2
