"""The real loading code, on a tiny Stanza model that is trained here."""

import re
import shutil

import pytest
import stanza
from stanza.models import lemmatizer, mwt_expander, tagger, tokenizer
from stanza.models import parser as dependency_parser
from stanza.utils.datasets import conllu_to_text, prepare_tokenizer_data

from sortal import Classifier, SortalError, train
from sortal_model.parsing import stanza_parser
from sortal_model.parsing.stanza_parser import StanzaParser, merge_parts
from sortal_training.fit.torch_setup import seeded
from support.commands import json_lines, run
from support.treebank import write_treebank
from support.trees import assert_sound

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("stanza")
    bank, text, labels, mwt, out = (home / f"x.{end}" for end in ("conllu", "txt", "labels", "json", "out"))
    write_treebank(bank, 200)
    conllu_to_text.main([str(bank), str(text)])
    prepare_tokenizer_data.main(f"{text} {bank} -o {labels} -m {mwt}".split())
    files = f"--train_file {bank} --eval_file {bank} --output_file {out}"
    small = (
        f"{files} --lang en --no_pretrain --no_char --max_steps 60 --eval_interval 30 --batch_size 100 "
        "--hidden_dim 32 --num_layers 1 --deep_biaff_hidden_dim 32 --augment_nopunct 0"
    )
    steps = {
        "tokenize": (
            tokenizer,
            f"--lang en --txt_file {text} --label_file {labels} --mwt_json_file {mwt} --dev_txt_file {text} "
            f"--dev_label_file {labels} --conll_file {out} --steps 200 --eval_steps 200 --emb_dim 16 --hidden_dim 32",
        ),
        "mwt": (
            mwt_expander,
            f"{files} --lang en --gold_file {bank} --num_epoch 2 --hidden_dim 16 --emb_dim 8",
        ),
        "pos": (tagger, f"{small} --composite_deep_biaff_hidden_dim 16"),
        "lemma": (lemmatizer, f"{files} --dict_only"),
        "depparse": (dependency_parser, f"{small} --no_checkpoint"),
    }
    with seeded(0):
        for step, (trainer, flags) in steps.items():
            trainer.main(
                f"{flags} --shorthand en_test --save_dir {home}/en/{step} --save_name default.pt".split()
            )
    (home / "resources.json").write_text("{}")
    return home


def test_words_have_offsets_and_sentences_are_trees(folder):
    parser = StanzaParser("en", folder)
    parses = parser.parse(["The dog didn't see a cat. The cat find a bird."])
    assert parses.words.forms()[:8] == ["The", "dog", "did", "n't", "see", "a", "cat", "."]
    assert parses.words.sentence_bounds.tolist() == [0, 8, 14]
    assert_sound(parses)
    awkward = parser.parse(["", "  \n", "dog " * 1500, "x" * 10_000, "\u200b", " ☃\r\n\r\nThe\tcat "])
    assert_sound(awkward)
    assert awkward.words.text_bounds[2] == 0 and all(
        awkward.words.text_bounds[3:] > awkward.words.text_bounds[2:-1]
    )


def test_a_version_is_trained_and_served_with_stanza(folder, tmp_path):
    rows = [
        f"The {noun} {verb} a shop.,{noun}\n"
        for noun in ("dog", "cat")
        for verb in ("see", "want", "like", "find")
    ]
    (file := tmp_path / "pets.csv").write_text("text,label\n" + "".join(rows))
    run("train", file, "--parser", "stanza", "--parser-dir", folder, "--models", tmp_path / "m")
    results = json_lines(run("classify", file, "--models", tmp_path / "m", "--processes", 2).stdout)
    assert [result["label"] for result in results] == ["dog"] * 4 + ["cat"] * 4


def test_a_version_is_trained_and_served_with_two_languages(folder, tmp_path):
    both = shutil.copytree(folder, tmp_path / "stanza")
    shutil.copytree(both / "en", both / "de")
    pairs = [
        ("The dog did not see a cat in the shop.", "en"),
        ("Der Hund hat die Katze nicht gesehen.", "de"),
    ]
    trained = train(
        pairs, models=tmp_path, recipe="linear", parser="stanza", language="de,en", parser_dir=both
    )
    assert re.match(r"stanza-1-de-\w+,stanza-1-en-", trained.manifest.parser_identity)
    assert [Classifier.load(tmp_path).classify([text])[0].label for text, _ in pairs] == ["en", "de"]


def test_a_language_is_asked_for_by_name_without_replacing_weights(monkeypatch):
    asked = {}

    def offline(**options):
        asked.update(options)
        raise ConnectionError("no network")

    monkeypatch.setattr(stanza_parser.stanza, "Pipeline", offline)
    with pytest.raises(SortalError, match=r"'de'.*--parser-dir.*no network"):
        StanzaParser("de")
    assert (asked["lang"], asked["download_method"]) == ("de", stanza.DownloadMethod.REUSE_RESOURCES)


def test_the_parts_of_a_contraction_become_one_word():
    # "vient du port": both "de" and "le" depend on "port", which depends on the root.
    assert merge_parts([-1, 3, 3, 0], [1, 2, 1]) == [0, 1, -2]
