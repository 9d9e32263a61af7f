from itertools import pairwise


def assert_sound(parses):
    """Every word lies in its text, in order, and every sentence is one tree inside one text."""
    words, heads = parses.words, parses.heads.tolist()
    for text, (first, last) in zip(words.texts, pairwise(words.text_bounds), strict=True):
        edges = [
            edge
            for span in zip(words.starts[first:last], words.ends[first:last], strict=True)
            for edge in span
        ]
        assert [0, *edges, len(text)] == sorted([0, *edges, len(text)])
        assert first == last or words.opens_sentence[first]
    for first, last in pairwise(words.sentence_bounds.tolist()):
        assert_tree([head - first for head in heads[first:last]])


def assert_tree(heads):
    assert all(0 <= head < len(heads) for head in heads)
    [root] = [word for word, head in enumerate(heads) if word == head]
    for _ in range(len(heads).bit_length()):
        heads = [heads[head] for head in heads]
    assert set(heads) == {root}


def as_lists(parses):
    words = parses.words
    return [
        array.tolist()
        for array in (words.text_bounds, words.starts, words.ends, words.opens_sentence, parses.to_head)
    ]
