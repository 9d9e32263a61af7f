import json
import os
import re
import sys
from pathlib import Path

import pytest

from sortal_model.catalogue.systems import CATALOGUE
from support.commands import ROOT, TEXTS, TRAINING, UNSEEN, json_lines, run, write_rows


def test_train_evaluate_and_list(tmp_path):
    models = ["--models", tmp_path / "m"]
    file = write_rows(tmp_path / "train.jsonl", TRAINING)
    file.write_text(file.read_text() + '{"text": " ", "label": "bug"}\n{"text": "no label", "label": null}\n')
    trained = run("train", file, "--recipe", "linear", *models)
    assert trained.stdout.startswith("v1 is the champion")
    left_out = [(event["cause"], event["first"]) for event in json_lines(trained.stderr) if "cause" in event]
    assert left_out == [("no label", "line 602"), ("blank text", "line 601")]

    test = write_rows(tmp_path / "test.jsonl", UNSEEN)
    scores = json.loads(run("evaluate", test, "--json", *models).stdout)
    results = json_lines(run("classify", test, *models).stdout)
    wrong = sum(result["label"] != row.label for result, row in zip(results, UNSEEN, strict=True))
    assert (scores["count"], scores["accuracy"]) == (len(UNSEEN), (len(UNSEEN) - wrong) / len(UNSEEN))
    assert sum(confusion["count"] for confusion in scores["confusions"]) == wrong
    assert f"{scores['macro_f1']:.4f}" in run("evaluate", test, *models).stdout

    [entry] = json.loads(run("models", "list", "--json", *models).stdout)
    assert (entry["version"], entry["champion"], entry["recipe"]) == ("v1", True, "linear")
    assert [recipe["name"] for recipe in json.loads(run("recipes", "--json").stdout)] == [
        "balanced",
        "fast",
        "linear",
        "cascade",
        "accurate",
        "paper",
        *(recipe.name for recipe in CATALOGUE),
    ]


@pytest.mark.slow
def test_classify_keeps_order_and_marks_refused_rows_on_any_number_of_processes(models):
    lines = [json.dumps({"text": text}) for text in TEXTS]
    lines[3:5] = ['{"id": "blank", "text": ""}', "{broken"]
    one, two = (
        json_lines(
            run(
                "classify",
                "-",
                "--models",
                models,
                "--processes",
                n,
                input="\n".join(lines),
                env={"SORTAL_BATCH_WORDS": "300"},
            ).stdout
        )
        for n in (1, 2)
    )
    assert one == two
    assert [result["id"] for result in one[:6]] == ["1", "2", "3", "blank", "5", "6"]
    assert [index for index, result in enumerate(one) if "error" in result] == [3, 4]
    assert len(one) == len(TEXTS)


def test_parse_needs_no_model():
    assert run("parse", "-", input="Dogs bark.\n").stdout.split("\n")[2:] == [
        "# text = Dogs bark.",
        "1\tDogs\t_\t_\t_\t_\t2\tdep\t_\tTokenRange=0:4",
        "2\tbark\t_\t_\t_\t_\t0\troot\t_\tSpaceAfter=No|TokenRange=5:9",
        "3\t.\t_\t_\t_\t_\t2\tdep\t_\tTokenRange=9:10",
        *["", ""],
    ]


def test_a_label_cannot_steer_the_terminal(models, tmp_path):
    (file := tmp_path / "a.csv").write_text("text,label\nhello,\x1b[2J[bold]x\n")
    assert "\\x1b[2J[bold]x" in run("evaluate", file, "--models", models).stdout


def test_a_mistake_is_one_line(models):
    assert run("classify", "absent.csv", "--models", models, status=1).stderr == (
        "error: cannot read absent.csv: No such file or directory\n"
    )


def test_help_loads_nothing_heavy():
    script = "import sys, sortal.main; print({'numpy', 'pydantic', 'aiokafka'} & sys.modules.keys())"
    assert run("-c", script, program=[sys.executable]).stdout == "set()\n"


@pytest.mark.slow
def test_the_tutorial_works_as_it_is_written(stream, tmp_path):
    """The stream's broker and worker stand in for the two other terminals."""
    stream.create()
    (tmp_path / "cli").symlink_to(ROOT / "cli")
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"SORTAL_BROKERS": stream.brokers, "SORTAL_PREFIX": stream.prefix}
    printed = []
    for commands in re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL):
        if "sortal send returns" in commands:
            worker = stream.start_worker(models=tmp_path / "models")
        if commands.startswith("sleep"):
            worker.await_event("swapped")
        printed.append(run("-ec", f"cd {tmp_path}\n{commands}", program=["bash"], env=environment).stdout)
    _, tried, served, _, shown, swapped = printed
    assert json.loads(tried)["label"] == "billing"
    assert [each["model"] for each in json_lines(served)] == ["v1"] * 3 and "-> returns" in shown
    assert [(each["label"], each["model"]) for each in json_lines(swapped)] == [("returns", "v2")]


def test_every_link_in_the_docs_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            if heading:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                assert heading in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (
                    page.name
                )
