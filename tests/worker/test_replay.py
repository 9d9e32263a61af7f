import json

import pytest

from support.commands import TEXTS, eventually, run
from support.stream import error_header


@pytest.mark.slow
def test_dead_letters_are_resent_once_by_cause_with_their_ids_and_never_in_a_loop(stream):
    def replay(*flags, status=0):
        return run("replay", *flags, *stream.flags, status=status).stdout.splitlines()

    small, large = (json.dumps({"body": TEXTS[0] * times}).encode() for times in (1, 100))
    stream.create(dead_letters=2000)
    stream.produce([{"value": small, "key": b"k", "headers": [("own", b"1")]}, b"junk", large])
    worker = stream.start_worker()
    assert "sortal.stub" in dict(stream.read("dead-letters", 3)[2].headers)
    assert worker.stop() == 0

    stream.start_worker("--text-field", "body")  # the mend
    assert replay("--dry-run") == ["1 not-json: would be resent", "2 wrong-shape: would be resent"]
    assert replay("--cause", "wrong-shape") == ["2 wrong-shape: resent"]
    first, second = stream.read("results", 2)
    assert [json.loads(each.value)["id"] for each in (first, second)] == [
        f"{stream.topic('documents')}:0:{n}" for n in (0, 2)
    ]
    assert first.key == b"k" and ("own", b"1") in first.headers
    assert not any(name.startswith("__connect") for name, _ in first.headers)
    assert replay("--cause", "wrong-shape") == ["nothing to resend"]

    for letters in (4, 5, 6):
        assert replay() == ["1 not-json: resent"]
        assert error_header(stream.read("dead-letters", letters)[-1], "exception.class.name") == "not-json"
    assert "after each of 3 replays" in replay(status=1)[0]
    assert replay() == ["nothing to resend"]
    eventually(lambda: stream.committed() == 8)
    assert len(stream.results()) == 2


def test_a_letter_whose_original_cannot_be_had_is_refused(stream):
    def letter(topic, *more):
        fields = {"topic": topic, "partition": "0", "offset": "0", "connector.name": "sortal"}
        return {
            "value": b"{}",
            "headers": [
                *((f"__connect.errors.{name}", value.encode()) for name, value in fields.items()),
                *more,
            ],
        }

    stream.create().produce([b"another record, in a topic that was made again"])
    stub = letter(stream.topic("documents"), ("sortal.stub", b"true"), ("sortal.stub.timestamp", b"1"))
    stream.produce([stub, letter(stream.topic("results")), b"no headers"], "dead-letters")
    said = run("replay", *stream.flags, status=1).stdout
    assert "no longer holds its original" in said and "2 unknown: not resent: it is not from a topic" in said
    assert len(stream.read("documents")) == 1


def test_replay_goes_on_after_expiry_new_partitions_and_a_topic_made_again(stream):
    def die(count, partition=0):
        fields = {
            "topic": stream.topic("documents"),
            "partition": "0",
            "offset": "0",
            "connector.name": "sortal",
        }
        headers = [(f"__connect.errors.{name}", value.encode()) for name, value in fields.items()]
        stream.produce([{"value": b"{}", "headers": headers, "partition": partition}] * count, "dead-letters")

    stream.create()
    die(5)
    assert run("replay", *stream.flags).stdout == "5 unknown: resent\n"
    die(5)
    stream.expire("dead-letters", 7)
    stream.grow("dead-letters", 2)
    die(1, partition=1)
    done = run("replay", *stream.flags)
    assert done.stdout == "4 unknown: resent\n" and "2 records were removed" in done.stderr
    stream.make_again("dead-letters")
    die(12)
    assert run("replay", *stream.flags).stdout == "12 unknown: resent\n"
