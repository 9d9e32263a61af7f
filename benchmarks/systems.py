"""The table of docs/catalogue.md, from `sortal compare`. Stopped, it goes on where it was."""

import json
from functools import cache

from common import TITLES, arguments, report, sortal
from sortal_model.catalogue.systems import PUBLISHED

AIM = 1.5  # points below the published figure, or with none, below the recipe of its kind

parser = arguments(__doc__)
parser.add_argument("sets", nargs="*", default=["mr", "r8"])
parser.add_argument("--only", action="append", help="a recipe; repeatable")
parser.add_argument("--seeds", type=int, default=1)
options = parser.parse_args()


@cache
def measured(recipe: str, name: str) -> dict:
    flags = [
        *(options.data / name / "train.jsonl.gz", "--test", options.data / name / "test.jsonl.gz"),
        *("--recipe", recipe, "--seeds", options.seeds, "--out", options.work / "catalogue" / name, "--json"),
    ]
    [row] = json.loads(sortal("compare", *flags).output)
    return row


for name in options.sets:
    for recipe in options.only or PUBLISHED:
        row, title, published = measured(recipe, name), TITLES[name], PUBLISHED[recipe]
        figure = getattr(published, name)
        accuracy, aim = 100 * row["accuracy"], figure or 0
        if published.like and published.like in (options.only or PUBLISHED):
            aim = 100 * measured(published.like, name)["accuracy"]
        figures = {
            title: f"**{accuracy:.1f}**" if accuracy < aim - AIM else f"{accuracy:.1f}",
            f"{title}, published": figure and f"{figure:.1f}",
            f"{title}, docs/s": f"{float(f'{row["documents_per_second"]:.2g}'):,.0f}",
            f"{title}, training s": round(row["training_seconds"]),
            "Published as": f"none; see `{published.like}`" if published.like else published.note,
        }
        report("catalogue", f"`{recipe}`", figures)
