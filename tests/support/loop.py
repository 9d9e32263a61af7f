"""A store and its topics, for tests of learning. The texts are made up, so that a linear model learns them at once."""

import json
import random

import sortal
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.retraining.run import retrain
from support.commands import json_lines, run
from support.stream import document

LABELS = ["red", "green", "blue", "black"]


def made_up(label, count, seed=0):
    choose = random.Random(f"{label} {seed}").randrange
    return [
        " ".join([f"{label}{choose(30)}" for _ in range(4)] + [f"word{choose(500)}" for _ in range(6)])
        for _ in range(count)
    ]


def examples(labels=LABELS, each=300, seed=0):
    return [(text, label) for label in labels for text in made_up(label, each, seed)]


class Loop:
    def __init__(self, stream, models):
        self.stream, self.models = stream.create(partitions=2), str(models)
        self.settings = Settings(models=self.models, brokers=stream.brokers, prefix=stream.prefix)
        self.store = ModelStore(self.settings)
        self.flags = ["--models", self.models, *stream.flags]
        self._sent = 0

    def train(self, pairs=None, recipe="linear", **options):
        return sortal.train(pairs or examples(), models=self.models, recipe=recipe, **options)

    def send(self, *corrections, **record):
        values = (json.dumps(each).encode() for each in corrections)
        self.stream.produce(({"value": value, "partition": 0} | record for value in values), "corrections")

    def correct(self, texts, label):
        self.send(
            *({"id": f"c{self._sent + n}", "text": text, "label": label} for n, text in enumerate(texts))
        )
        self._sent += len(texts)

    def retrain(self, **settings):
        return retrain(self.settings.model_copy(update=settings))

    def decisions(self, **settings):
        return [attempt.verdict.decision for attempt in self.retrain(**settings).attempts]

    def leave_undecided(self):
        """With too few examples to judge by, and traffic on which v2 is much better. Returns its true labels."""
        truth = dict(examples(each=100, seed=2))
        self.train(examples(each=2))
        self.stream.produce(document(str(n), text) for n, text in enumerate(truth))
        for label in LABELS:
            self.correct(made_up(label, 10, seed=1), label)
        assert "decide 40 documents" in run("retrain", "--strict", *self.flags, status=4).stdout
        return truth

    def command(self, *words, **options):
        return run(*words, "--models", self.models, **options).stdout

    def unused(self):
        return json.loads(self.command("examples", "list", "--json"))

    def corrections(self):
        """What the next version would learn, by id."""
        rows = json_lines(self.command("examples", "export"))
        return {row["id"]: (row["text"], row["label"]) for row in rows if row["origin"] == "correction"}
