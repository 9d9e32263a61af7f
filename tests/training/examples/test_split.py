from sortal_model.text.labels import text_key
from sortal_training.examples import split as module
from sortal_training.examples.example import Example
from sortal_training.examples.split import ALWAYS_LEARNT, split_examples

EXAMPLES = [Example.of(f"text {n}", "ab"[n % 2]) for n in range(5000)]


def test_the_key_never_changes_and_ignores_case_and_spacing():
    assert text_key("  Where  is\nmy PARCEL? ") == text_key("where is my parcel?") == 0x61A6EDC2BE1A577D


def test_about_a_tenth_is_held_out_and_stays_so_as_examples_are_added():
    few, all_ = split_examples(EXAMPLES[:2000]), split_examples(EXAMPLES)
    assert 450 < len(all_.held_out) < 550
    assert all_.held_out[: len(few.held_out)] == few.held_out
    assert len(all_.train) + len(all_.held_out) == len(EXAMPLES)


def test_no_copy_of_a_held_out_text_is_learnt():
    held = split_examples(EXAMPLES).held_out[0]
    copy = Example.of(held.text.upper(), held.label)
    assert copy in split_examples([*EXAMPLES, copy]).held_out


def test_a_labels_first_examples_are_always_learnt():
    rare = [Example.of(example.text, "rare") for example in split_examples(EXAMPLES).held_out[:8]]
    assert split_examples(rare).train == rare[:ALWAYS_LEARNT]


def test_the_hold_out_is_capped(monkeypatch):
    monkeypatch.setattr(module, "MOST_HELD_OUT", 100)
    assert len(split_examples(EXAMPLES).held_out) == 100
