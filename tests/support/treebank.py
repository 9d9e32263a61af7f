"""A small made-up treebank."""

import random


def write_treebank(path, sentences, seed=0):
    choose = random.Random(seed).choice
    nouns, verbs = ["dog", "cat", "bird", "parcel", "card", "shop"], ["see", "want", "like", "find"]
    blocks = []
    for _ in range(sentences):
        subject, verb, thing = choose(nouns), choose(verbs), choose(nouns)
        negated = choose([True, False])
        root = 5 if negated else 3
        words = [("The", "DET", 2, "det"), (subject, "NOUN", root, "nsubj")]
        words += [("did", "AUX", root, "aux"), ("n't", "PART", root, "advmod")] * negated
        words += [(verb, "VERB", 0, "root"), ("a", "DET", root + 2, "det"), (thing, "NOUN", root, "obj")]
        words += [(".", "PUNCT", root, "punct")]
        lines = []
        for number, (form, tag, head, relation) in enumerate(words, 1):
            misc = "SpaceAfter=No" if relation == "obj" else "_"
            lines += ["3-4\tdidn't" + "\t_" * 8] * (form == "did")
            lines.append(f"{number}\t{form}\t{form.lower()}\t{tag}\t{tag}\t_\t{head}\t{relation}\t_\t{misc}")
        text = " ".join(["The", subject, *["didn't"] * negated, verb, "a", thing]) + "."
        blocks.append("\n".join([f"# text = {text}", *lines, "\n"]))
    path.write_text("".join(blocks))
    return path
