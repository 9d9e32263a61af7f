"""scikit-learn's TF-IDF and linear SVM, with the n-grams that do best in cross-validation."""

from pathlib import Path

import joblib
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from common import columns_of


def train(data: Path, folder: Path) -> None:
    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC(random_state=0))
    search = GridSearchCV(pipeline, {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)]}, cv=3)
    joblib.dump(search.fit(*columns_of(data / "train.jsonl.gz")).best_estimator_, folder / "model.joblib")
    (folder / "chosen.txt").write_text(f"n-grams of up to {search.best_estimator_[0].ngram_range[1]}")


def load(folder: Path):
    pipeline = joblib.load(folder / "model.joblib")

    def classify(texts: list[str]):
        margins = pipeline.decision_function(texts)
        if margins.ndim == 1:
            return pipeline.classes_[(margins > 0).astype(int)].tolist(), abs(margins).tolist()
        return pipeline.classes_[margins.argmax(1)].tolist(), margins.max(1).tolist()

    return classify
