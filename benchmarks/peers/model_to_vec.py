"""model2vec's classifier with its defaults, on a table that it distils from MiniLM."""

from pathlib import Path

from common import columns_of


def train(data: Path, folder: Path) -> None:
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    table = distill("sentence-transformers/all-MiniLM-L6-v2")
    classifier = StaticModelForClassification.from_static_model(model=table)
    classifier.fit(*columns_of(data / "train.jsonl.gz")).to_pipeline().save_pretrained(str(folder / "model"))


def load(folder: Path):
    from model2vec.inference import StaticModelPipeline

    pipeline = StaticModelPipeline.from_pretrained(folder / "model")

    def classify(texts: list[str]):
        chances = pipeline.predict_proba(texts)
        return pipeline.classes_[chances.argmax(1)].tolist(), chances.max(1).tolist()

    return classify
