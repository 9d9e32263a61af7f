"""Kafka to Kafka: sortal's recipes beside their peers, on one broker in one run. It prints a table and draws a plot.

Each contender has one core, labels some training documents to warm up, and is then timed on a backlog of test
documents. CPU time is summed over all its processes, and for sortal over Redis too, whose cache starts empty.
"""

import json
import random
import sys
from itertools import product
from pathlib import Path

from common import DOCS, arguments, rows_of, trained, words_in
from contenders import Contender, leave_their_core, one_round, trained_peer
from sortal.local.servers import Servers, local_servers
from sortal_services.settings import Settings
from throughput_report import draw, report_tables

_MOST_DOCUMENTS = {"imdb": 2000}
# These would finish a test set in a twentieth of a second, which times little but cold caches.
_QUICK = {"rounds": 3, "warm_up": 1500, "least_words": 2_000_000}

CONTENDERS = [
    Contender("balanced", rounds=3, warm_up=500),
    Contender("fast", rounds=3, warm_up=500),
    Contender("fast:size=small", rounds=3, warm_up=500, data=("r8", "ohsumed")),
    Contender("fast:edges=chain", rounds=3, warm_up=500, data=("r8", "ohsumed")),
    Contender("cascade:encoder=no", data=("mr", "r8", "ohsumed", "imdb", "clinc"), **_QUICK),
    Contender("cascade:percent=15,encoder=no", data=("ohsumed",), **_QUICK),
    Contender("linear", **_QUICK),
    Contender("accurate", data=("mr", "r8")),
    Contender("accurate:depth=8", data=("mr", "r8")),
    Contender("SVM", "svm", **_QUICK),
    Contender("fastText", "fast_text", **_QUICK),
    Contender("model2vec", "model_to_vec", data=("r8", "clinc"), **_QUICK),
    Contender("MiniLM", "minilm"),
    Contender("DistilBERT", "distilbert", data=("mr", "r8")),
    Contender("spaCy + PyG", "spacy_pyg", rounds=3),
    Contender("Faust + Stanza + PyG", "faust_stanza", warm_up=4, most_words=6000),
]


def prepare(contender: Contender, name: str) -> Path:
    if not contender.peer:
        return trained(options, name, contender.name)
    if contender.peer in ("spacy_pyg", "faust_stanza"):  # these run its weights
        trained(options, name)
    return trained_peer(options, name, contender.peer)


def measure(contender: Contender, name: str, servers: Servers) -> dict:
    seen, parts = set(), []
    for part in ("test", "train"):
        rows = rows_of(options.data / name / f"{part}.jsonl.gz")
        random.Random(0).shuffle(rows)
        parts.append([row for row in rows if row["text"] not in seen and not seen.add(row["text"])])
    rows, warm_up = parts[0][: _MOST_DOCUMENTS.get(name)], parts[1][: contender.warm_up]
    words_each = words_in(rows) / len(rows)
    if contender.most_words:
        rows = rows[: round(contender.most_words / words_each)]
    folder = prepare(contender, name)
    figures = one_round(contender, folder, servers, warm_up, rows)
    # By words, so that a sample's luck in lengths does not count.
    speed = words_in(rows) / words_each / figures["cpu_seconds"]
    chosen = (folder / "chosen.txt").read_text() if (folder / "chosen.txt").exists() else ""
    about = {"data": name, "contender": contender.name, "ours": not contender.peer, "chosen": chosen}
    sampled = {"accuracy": None} if contender.most_words else {}
    return about | figures | sampled | {"documents": len(rows), "speed": speed}


parser = arguments(__doc__)
parser.add_argument("names", nargs="*", default=["mr", "r8", "ohsumed", "imdb", "clinc"])
parser.add_argument("--only", action="append", help="a contender's name; repeatable")
options = parser.parse_args()
entries = [
    (contender, name)
    for name in options.names
    for contender in CONTENDERS
    if name in contender.data and contender.name in (options.only or [contender.name])
]
for entry in entries:
    prepare(*entry)
leave_their_core()
with local_servers(Settings()) as servers:
    rounds = []
    # By turns, so that a machine's drift falls on all alike. Those with one round come in the middle.
    for name, turn in product(options.names, (1, 0, 2)):
        for contender in (each for each, own in entries if own == name and turn < each.rounds):
            rounds.append(figures := measure(contender, name, servers))
            print(json.dumps(figures), file=sys.stderr, flush=True)
report_tables(rounds)
draw(rounds, DOCS / "speed.png" if options.write else options.work / "speed.png")
