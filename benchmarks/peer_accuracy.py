"""The peers' rows of the accuracy table, on each whole test set. Stopped, it goes on where it was."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import eq
from statistics import fmean

from common import TITLES, arguments, columns_of, percent, report
from contenders import PEER_ENVIRONMENT, trained_peer
from peers import labels_from
from sortal_services.settings import Settings
from sortal_services.subprocess_call import call_in_child

PEERS = {
    "SVM": "svm",
    "fastText": "fast_text",
    "model2vec": "model_to_vec",
    "MiniLM": "minilm",
    "DistilBERT": "distilbert",
}

parser = arguments(__doc__)
parser.add_argument("names", nargs="*", default=list(TITLES))
parser.add_argument("--only", action="append", choices=PEERS, help="repeatable")
options = parser.parse_args()

cores = len(os.sched_getaffinity(0))
for name in options.names:
    texts, true = columns_of(options.data / name / "test.jsonl.gz")
    size = -(-len(texts) // cores)
    for title in options.only or PEERS:
        folder = trained_peer(options, name, PEERS[title])
        ask = partial(
            call_in_child, Settings(), labels_from, PEERS[title], folder, environment=PEER_ENVIRONMENT
        )
        with ThreadPoolExecutor(cores) as pool:
            parts = pool.map(ask, (texts[first : first + size] for first in range(0, len(texts), size)))
            given = [label for part in parts for label in part]
        report("accuracy", title, {TITLES[name]: percent(fmean(map(eq, given, true, strict=True)))})
