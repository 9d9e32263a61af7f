"""SetFit, from its authors' library, which `pip install setfit` brings."""

import tempfile

_PAIRS_AN_EXAMPLE = 5  # alike, and as many unlike. Its default is every pair, which would take days here


def predict(encoder: str, prefix: str, pairs: list[tuple[str, str]], texts: list[str]) -> list[str]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder, head_params={"C": 20, "max_iter": 1000})
    examples = Dataset.from_list([{"text": prefix + text, "label": label} for text, label in pairs])
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            output_dir=folder, num_iterations=_PAIRS_AN_EXAMPLE, save_strategy="no", report_to="none"
        )
        Trainer(model=model, args=settings, train_dataset=examples).train()
    return [str(each) for each in model.predict([prefix + text for text in texts])]
