"""The obvious build: a Faust agent, Stanza's parser and eager torch-geometric.

Stanza's layers have their default sizes, without character models or word vectors, which would only slow it. They
are trained for a few steps: enough to split words and sentences, not to parse. Speed does not depend on the weights.
"""

import tempfile
from pathlib import Path

import faust
import stanza

from peers.eager import eager_model

_STEPS = "tokenize,mwt,pos,lemma,depparse"
_SENTENCES = 600


def train(data: Path, folder: Path) -> None:
    from stanza.models import lemmatizer, mwt_expander, parser, tagger, tokenizer
    from stanza.utils.datasets import conllu_to_text, prepare_tokenizer_data

    from common import text_of

    home = folder.parents[1] / "stanza"  # one for all data sets
    if (home / "resources.json").exists():
        return
    home.mkdir(exist_ok=True)
    bank, text, labels, mwt, out = (home / f"x.{end}" for end in ("conllu", "txt", "labels", "json", "out"))
    sentences = text_of(next((data.parent / "ud-ewt").glob("*dev.conllu*"))).split("\n\n")
    bank.write_text("\n\n".join(sentences[:_SENTENCES]) + "\n\n")
    conllu_to_text.main([str(bank), str(text)])
    prepare_tokenizer_data.main(f"{text} {bank} -o {labels} -m {mwt}".split())
    files = f"--train_file {bank} --eval_file {bank} --output_file {out}"
    brief = f"{files} --lang en --no_pretrain --no_char --max_steps 2 --eval_interval 2 --batch_size 500"
    trainers = {
        "tokenize": (
            tokenizer,
            f"--lang en --txt_file {text} --label_file {labels} --mwt_json_file {mwt} --dev_txt_file {text} "
            f"--dev_label_file {labels} --conll_file {out} --steps 400 --eval_steps 400",
        ),
        "mwt": (mwt_expander, f"{files} --lang en --gold_file {bank} --num_epoch 2"),
        "pos": (tagger, brief),
        "lemma": (lemmatizer, f"{files} --dict_only"),
        "depparse": (parser, f"{brief} --no_checkpoint"),
    }
    for step, (trainer, flags) in trainers.items():
        trainer.main(
            f"{flags} --shorthand en_test --save_dir {home}/en/{step} --save_name default.pt".split()
        )
    (home / "resources.json").write_text("{}")


def load(folder: Path):
    options = {"download_method": None, "allow_unknown_language": True, "use_gpu": False, "verbose": False}
    pipeline = stanza.Pipeline("en", str(folder.parents[1] / "stanza"), processors=_STEPS, **options)
    model = eager_model(folder)

    def words_of(document: stanza.Document) -> list[tuple[int, int, bool, int]]:
        return [
            (word.parent.start_char, word.parent.end_char, word.id == 1, word.head and word.head - word.id)
            for sentence in document.sentences
            for word in sentence.words
        ]

    return lambda texts: model(texts, [words_of(document) for document in pipeline.bulk_process(texts)])


def serve(classify, brokers: str, prefix: str) -> None:
    options = {"web_enabled": False, "topic_disable_leader": True, "datadir": tempfile.mkdtemp()}
    app = faust.App(prefix, broker=f"kafka://{brokers}", **options)
    results = app.topic(f"{prefix}.results")

    @app.agent(app.topic(f"{prefix}.documents"))
    async def label(stream):
        async for documents in stream.take(32, within=0.1):
            for document, label, confidence in zip(
                documents, *classify([each["text"] for each in documents]), strict=True
            ):
                await results.send(value={"id": document["id"], "label": label, "confidence": confidence})

    app.finalize()
    faust.Worker(app, quiet=True, loglevel="error").execute_from_commandline()
