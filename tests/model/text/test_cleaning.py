import time
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal import Classifier, train
from sortal_model.text.cleaning import cleaned
from sortal_model.text.preparing import prepared
from support.commands import TEXTS, TRAINING, pairs


def mail(body, subject="Café bill", subtype="plain", **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.com", subject
    message.set_content(body, subtype=subtype, **options)
    message.add_attachment("an attached log", filename="log.txt")
    message.set_boundary("part")  # a random one would change which examples are held out
    return message.as_string()


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<style>p {}</style><p>One&nbsp;<b>t</b>wo &amp; 3 < 4</p><script>x<y</script><p>Next<br/>line",
            "One two & 3 < 4\n\nNext\nline",
        ),
        ("<!-- <p>unseen</p> --><![if mso]><table><tr><td>a<td>b</table><![bad", "a b\n\n<![bad"),
        ("<html><body>one</body></html> two <svg><title>x</title></svg>é\0", "one two é\ufffd"),
        (f"<meta charset=utf-16>a &#{'9' * 5000}; é", "a \ufffd é"),
        ("no markup, a<b and AT&T", "no markup, a<b and AT&T"),
    ],
)
def test_html_is_reduced_to_what_a_reader_sees(html, text):
    assert cleaned(html, "html") == text


@pytest.mark.parametrize(
    "message",
    [
        mail("I paid £5", cte="8bit"),
        mail("I paid £5", cte="base64", charset="latin-1"),
        mail("<p>I paid &pound;5</p>", subtype="html", cte="quoted-printable"),
        "Subject: Café bill\r\n\r\nI paid £5",
        "Café bill\n\nI paid £5",
    ],
    ids=range(5),
)
def test_an_email_is_reduced_to_its_subject_and_body(message):
    assert cleaned(message, "email") == "Café bill\n\nI paid £5"


def multipart(subtype, *parts):
    boundary = f"{subtype}{sum(map(len, parts))}"
    inner = "".join(f"--{boundary}\n{each}\n" for each in parts)
    return f"Content-Type: multipart/{subtype}; boundary={boundary}\n\n{inner}--{boundary}--\n"


def part(body, kind="text/plain"):
    return f"Content-Type: {kind}\n\n{body}"


BODY, HTML = part("charged twice"), part("<p>charged twice</p>", "text/html")
PICTURE, OTHER = part("AAAA", "image/png"), part("lost password")
HALVES = [part("<p>charged</p>", "text/html"), PICTURE, part("<p>twice</p>", "text/html")]


@pytest.mark.parametrize(
    "message",
    [
        multipart("mixed", HTML, part(OTHER, "message/rfc822")),
        multipart("mixed", HTML, f"Content-Disposition: attachment\n{part(OTHER, 'message/rfc822')}"),
        multipart("mixed", HTML, OTHER),
        multipart(
            "mixed", multipart("alternative", BODY, HTML), part("lost password", "text/plain; name=log.txt")
        ),
        multipart("mixed", part("charged"), PICTURE, part("twice")),
        multipart("alternative", part(" "), multipart("mixed", *HALVES)),
        multipart("related", HTML, PICTURE, part("lost password", "text/html")),
        multipart("mixed", part(""), part(BODY, "message/rfc822")),
        part("charged twice\n\n-- \nWe never ask for your password"),
        f"Content-Transfer-Encoding: quoted-printable\n{part('charged twice', 'text/plain; charset=undefined')}",
        f"Content-Transfer-Encoding: quoted-printable\n{part('charged twice', 'text/plain; charset=rot13')}",
    ],
    ids=range(11),
)
def test_a_mails_body_is_what_its_sender_wrote(message):
    assert cleaned(message, "email").split() == ["charged", "twice"]


def test_a_subject_that_cannot_be_decoded_spoils_nothing():
    assert cleaned("Subject: =?utf-7?q?+2AA-?=\n\ncharged twice", "email").encode().endswith(b"charged twice")


def test_a_text_that_only_looks_like_headers_is_kept():
    assert cleaned("Error: cannot log in\nCode: 7", "email") == "Error: cannot log in\nCode: 7"


PARTS = [
    "<",
    ">",
    "<!--",
    "-->",
    "<![",
    "&#",
    "x",
    '"',
    "\n",
    "Subject: ",
    "=?x?b?",
    "?=",
    "\ud800",
    "é",
    "--b\n",
    "--b--\n",
    "\n\n",
    "\0",
    "=?utf-7?q?+2AA-",
    "<svg>",
    "</html>",
    "Content-Type: multipart/related; boundary=b; start*=undefined''x\n",
    "Content-Type: multipart/alternative; boundary*=idna''b\n",
    "Content-Type: message/rfc822\n",
    "Content-Type: message/delivery-status\n",
    "Content-Type: text/plain; name*=a; name*0=b; charset*=\0'é'\n",
]
HEADERS = [
    "Content-Type: multipart/mixed; boundary=b\n",
    "Content-Transfer-Encoding: base64\n",
    "Content-Type: text/html; charset=idna\n",
]


@given(st.lists(st.sampled_from(PARTS + HEADERS)).map("".join), st.sampled_from(["html", "email"]))
def test_any_text_can_be_cleaned(text, cleaning):
    assert isinstance(cleaned(text, cleaning).encode(), bytes)


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        *(
            ("", unit)
            for unit in ["<div>", "<a ", "<!--", "</", "<?", "<a b='>", '<a b=">" ', "&#x", "<script>"]
        ),
        ("<b>" * 1900, "</i>"),
        ("<i>" * 490, "</b>"),
        ('Content-Type: text/plain; a="', ";;;;;;;;"),
        ("Subject: ", "=?a?q?b?= "),
        ("", "Content-Type: message/rfc822\n\n"),
        ("Content-Type: multipart/mixed; boundary=b\n\n", "--b\n\n"),
    ],
    ids=lambda value: value[:12],
)
def test_no_markup_takes_longer_than_its_size_needs(start, unit):
    started = time.process_time()
    for cleaning in ("html", "email"):
        prepared(start + unit * 100_000 + ">", cleaning)
    assert time.process_time() - started < 2


def test_past_a_limit_of_nesting_the_limit_is_named():
    assert prepared("<div>" * 1900 + "deep", "html") == "deep"
    assert "2,000" in prepared("<div>" * 2001 + "deep", "html").message
    assert prepared("<div>" * 1900 + "deep" + "</i>" * 25_000, "html") == "deep"
    assert prepared("<div>" * 490 + "deep" + "</i>" * 25_001, "html") == "deep"
    assert "500 deep" in prepared("<div>" * 501 + "deep" + "</i>" * 25_001, "html").message
    assert "30 deep" in prepared("Content-Type: message/rfc822\n\n" * 40 + "deep", "email").message


def test_serving_cleans_as_training_did(tmp_path):
    train(
        [(mail(text, ""), label) for text, label in pairs(TRAINING)],
        models=tmp_path,
        recipe="linear",
        clean="email",
    )
    train(pairs(TRAINING), models=tmp_path, recipe="linear")
    wrapped = [mail(f"<div>{text}</div>", "", "html", cte="base64") for text in TEXTS[:50]]
    *results, empty = Classifier.load(tmp_path, "v1").classify([*wrapped, "<p> </p>"])
    assert [each.scores for each in results] == [
        each.scores for each in Classifier.load(tmp_path, "v1").classify(TEXTS[:50])
    ]
    assert (
        sum(
            a.label == b.label
            for a, b in zip(results, Classifier.load(tmp_path, "v2").classify(TEXTS), strict=False)
        )
        > 44
    )
    assert "blank" in empty.error
