import json
import shutil

import pytest
from msgspec.structs import replace

from sortal import Classifier, SortalError
from sortal_model.runtime.model import Model
from sortal_model.scoring.blend import Blend, Stage
from sortal_model.text.preparing import LONGEST_TEXT
from sortal_model.version.manifest import read_manifest
from support.commands import TEXTS, UNSEEN


def test_the_default_recipe_learns_the_tickets(classifier):
    results = classifier.classify(TEXTS)
    assert sum(result.label == row.label for result, row in zip(results, UNSEEN, strict=True)) > 0.85 * len(
        TEXTS
    )


def test_scores_do_not_depend_on_the_batch(classifier):
    together = classifier.classify([" ".join(TEXTS), *TEXTS])[1:]
    for text, result in zip(TEXTS, together, strict=True):
        assert classifier.classify([text])[0].scores == pytest.approx(result.scores, abs=1e-3)


def test_a_long_text_is_read_to_its_end_and_one_past_the_limit_is_refused(classifier):
    padding = "the " * 100_000
    texts = [padding + "my password reset code for login", padding + "parcel tracking courier delivery"]
    login, shipping, too_long, blank = classifier.classify([*texts, "x" * (LONGEST_TEXT + 1), "\n"])
    assert (login.label, shipping.label) == ("login", "shipping")
    assert "500,000" in too_long.error and too_long.label is None
    assert "blank" in blank.error


def test_a_version_is_only_data_that_any_user_can_read(models):
    files = [path for path in (models / "versions" / "v1").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".onnx", ".safetensors", ".md"}
    assert all(path.stat().st_mode & 0o004 and path.parent.stat().st_mode & 0o001 for path in files)
    assert not any(b"site-packages" in path.read_bytes() for path in files)


def test_a_damaged_or_newer_version_is_refused(models, tmp_path):
    copy = shutil.copytree(models, tmp_path / "copy") / "versions" / "v1"
    (copy / "network.safetensors").write_bytes(b"half")
    with pytest.raises(SortalError, match=r"v1.*network\.safetensors has changed"):
        Classifier.load(tmp_path / "copy")
    (copy / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(SortalError, match="upgrade sortal"):
        Classifier.load(tmp_path / "copy")


@pytest.mark.slow
def test_a_version_may_have_any_number_of_stages(models, parser, tmp_path):
    folder = shutil.copytree(models / "versions" / "v1", tmp_path / "v1")
    manifest = read_manifest(folder)
    blends = [Blend({"ngrams": 4}), Blend({"ngrams": 2, "network": 0.1}), manifest.blend]
    alone = []
    for blend in blends:
        replace(manifest, blend=blend, cascade=[]).write(folder)
        alone.append(Model(folder).predict(TEXTS, parser, explain=True))
    replace(manifest, cascade=[Stage(blends[0], 1.0), Stage(blends[1], 1.0)]).write(folder)
    staged = Model(folder).predict(TEXTS, parser, explain=True)
    assert set(staged.stages) == {0, 1, 2}
    for row, stage in enumerate(staged.stages):
        assert staged.scores[row] == pytest.approx(alone[stage].scores[row], abs=1e-3)
        weights = [[each.weight for each in own.evidence[row]] for own in (staged, alone[stage])]
        assert weights[0] == pytest.approx(weights[1], abs=1e-3)
