import json

import jsonschema
import pytest

from sortal_services.messages.types import schema_of
from support.commands import json_lines, run
from support.loop import made_up
from support.stream import document


@pytest.mark.slow
def test_nested_fields_of_several_topics_are_labelled_routed_and_corrected(loop):
    stream, topic = loop.stream, loop.stream.topic
    shape = {
        "documents_topic": f"{topic('mail')},{topic('chat')}",
        "text_field": "ticket.subject,ticket.comments.0.body",
        "id_field": "ticket.number",
        "copy_fields": "ticket.subject,user,absent",
        "routes": f"RED={topic('red')}",
        "review_topic": topic("review"),
        "correction_label_field": "change.to",
        "correction_id_field": "ticket",
    }
    variables = {f"SORTAL_{name.upper()}": value for name, value in shape.items()}
    run("topics", "--create", "--partitions", 1, *stream.flags, env=variables)
    loop.train()
    stream.start_worker(models=loop.models, **shape)
    red, green = made_up("red", 1, 7)[0], made_up("green", 1, 7)[0]

    def ticket(number, subject, body):
        return json.dumps(
            {"ticket": {"number": number, "subject": subject, "comments": [{"body": body}]}, "user": [1]}
        ).encode()

    trace = [("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")]
    stream.produce(
        [{"value": ticket(1, "word1", red), "headers": trace}, document("x", red), ticket(4, {}, "")], "mail"
    )
    stream.produce([ticket(2, None, green), ticket(3, "qqqq", "zzzz")], "chat")
    [routed], [rest], [unsure] = (stream.read(name, 1) for name in ("red", "results", "review"))
    assert [json.loads(each.value)["id"] for each in (routed, rest, unsure)] == ["1", "2", "3"]
    assert json.loads(routed.value)["input"] == {"ticket.subject": "word1", "user": [1]}
    assert trace[0] in routed.headers
    jsonschema.validate(json.loads(routed.value), json.loads(schema_of("result")))
    stream.read("dead-letters", 2)
    missing, listed = json_lines(run("tail", "--dead-letters", "--exit", *stream.flags).stdout)
    assert "no field ticket.subject or" in missing["message"] and "list or an object" in listed["message"]

    loop.send({"ticket": 1, "change": {"to": "blue"}, "source": "web form"})
    run("correct", "-", *stream.flags, input="id,label\n2,black\n", env=variables)
    run("retrain", *loop.flags, env=variables)
    assert loop.corrections() == {"1": (f"word1\n\n{red}", "blue"), "2": (green, "black")}


def test_a_route_may_not_feed_an_input(stream):
    environment = {"SORTAL_ROUTES": f"billing={stream.topic('documents')}"}
    assert "feed outputs back" in run("topics", *stream.flags, env=environment, status=1).stderr
