"""The cascade's curve: test accuracy as more documents go on to `fast`, the least sure first."""

import numpy as np

from common import TITLES, arguments, columns_of, percent, report, trained
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.model import open_parser
from sortal_model.runtime.parts import open_parts
from sortal_model.version.manifest import read_manifest

_PERCENTS = (0, 1, 3, 5, 10, 20, 30, 50, 100)

parser = arguments(__doc__)
parser.add_argument("names", nargs="*", default=["mr", "r8", "ohsumed", "imdb"])
options = parser.parse_args()
for name in options.names:
    folder = trained(options, name, "cascade:encoder=no") / "versions" / "v1"
    manifest = read_manifest(folder)
    texts, labels = columns_of(options.data / name / "test.jsonl.gz")
    batches = list(
        map(open_parser(folder, manifest).parse, in_batches(texts, manifest.parser.batch_words, len))
    )
    outputs = {
        part: np.concatenate(list(map(own.score, batches)))
        for part, own in open_parts(folder, manifest).items()
    }
    order = np.argsort(manifest.cascade[0].blend.leads(outputs))
    alone, blended = (
        (np.array(manifest.labels)[stage.blend.logits(outputs).argmax(axis=1)] == labels)[order]
        for stage in manifest.stages
    )
    counts = [len(order) * share // 100 for share in _PERCENTS]
    scores = [(blended[:count].sum() + alone[count:].sum()) / len(order) for count in counts]
    report(
        "cascade",
        TITLES[name],
        {f"{share}%": percent(own) for share, own in zip(_PERCENTS, scores, strict=True)},
    )
