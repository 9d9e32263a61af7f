"""What a document costs by each way in: Kafka, the command and Python; and what evidence adds in Python."""

import statistics
import tempfile
import time
from pathlib import Path

from common import arguments, numbered, report, rows_of, sortal, trained, written
from contenders import Contender, leave_their_core, one_round
from sortal import Classifier
from sortal.local.servers import Servers, local_servers
from sortal_services.settings import Settings

# R8's documents, enough for some seconds of each.
_COUNTS = {"linear": 60_000, "cascade:encoder=no": 20_000, "fast": 4000, "balanced": 600, "accurate": 60}
_ROUNDS = 3


def by_turns(recipe: str, servers: Servers, scratch: Path) -> list[float]:
    """CPU microseconds a document, without what starting costs."""
    models, count = trained(options, "r8", recipe), _COUNTS[recipe]
    rows = list(numbered(rows_of(options.data / "r8" / "test.jsonl.gz"), count))
    warm_up = list(numbered(rows, count // 10, count))
    seconds = [one_round(Contender(recipe), models, servers, warm_up, rows)["cpu_seconds"]]
    more, fewer = (
        sortal("classify", "--models", models, written(own, scratch / "rows.jsonl"), keep_output=False)
        for own in (warm_up + rows, warm_up)
    )
    seconds.append(more.cpu_seconds - fewer.cpu_seconds)
    for explain in (False, True):
        with Classifier.load(models, explain=explain) as classifier:
            classifier.classify([row["text"] for row in warm_up])
            started = time.process_time()
            classifier.classify(row["text"] for row in rows)
            seconds.append(time.process_time() - started)
    return [own / count * 1e6 for own in seconds]


parser = arguments(__doc__)
parser.add_argument("recipes", nargs="*", default=list(_COUNTS))
options = parser.parse_args()
for recipe in options.recipes:
    trained(options, "r8", recipe)
leave_their_core()
with local_servers(Settings()) as servers, tempfile.TemporaryDirectory() as folder:
    for recipe in options.recipes:
        rounds = [by_turns(recipe, servers, Path(folder)) for _ in range(_ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        headings = "The worker", "`classify`", "Python", "Python, with evidence"
        report("interfaces", f"`{recipe}`", dict(zip(headings, medians, strict=True)))
