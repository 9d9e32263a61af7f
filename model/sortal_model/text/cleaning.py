"""Reduces HTML and e-mail to the text that a reader would see."""

import email.message
import email.policy
import re
from contextlib import suppress
from typing import Any, Literal

from lxml import etree

Cleaning = Literal["none", "html", "email"]

# Both parsers look through all that is open for each closing tag or line.
_DEEPEST_ELEMENT, _DEEPEST_PART, _MOST_PARTS = 2000, 30, 5000
# At this depth, that search costs about as much as reading the tag does.
_MANY_CLOSING_TAGS, _DEEPEST_AMONG_MANY = 25_000, 500
_LONGEST_HEADER = 2000
_LONGEST_SIGNATURE = 1000
_UNSEEN = {"script", "style", "template", "svg", "iframe", "noembed", "noframes"}
_PARAGRAPHS = "p div title h1 h2 h3 h4 h5 h6 blockquote pre table ul ol hr section article header footer"
_BREAKS = (
    dict.fromkeys(_PARAGRAPHS.split(), "\n\n")
    | dict.fromkeys(["br", "li", "tr", "dt", "dd"], "\n")
    | dict.fromkeys(["td", "th", "option"], " ")
)
_HEADER = re.compile(r"(?:from |[\w-]+:)", re.IGNORECASE)
_MAIL_HEADERS = ("from", "to", "subject", "content-type", "message-id")
_SEVEN_BIT_CHARSET = re.compile(r"2022|utf-?7|^hz")
_DASHES = re.compile(r"\n-- ?\r?\n")
_STANDARD_DASHES = re.compile(r"\n-- \r?\n")


class TooDeep(Exception):
    pass


def cleaned(text: str, cleaning: Cleaning) -> str:
    if cleaning == "none":
        return text
    return _from_email(text) if cleaning == "email" else _from_html(text)


def before_signature(text: str, dashes: re.Pattern[str] = _DASHES) -> str:
    """Without a short ending under a line of two dashes. The standard has a space after them, which often gets lost."""
    found = dashes.search(text, max(0, len(text) - _LONGEST_SIGNATURE))
    return (found and text[: found.start()].rstrip()) or text


class _Reader:
    """It takes the parser's events, so no tree is built."""

    def __init__(self, deepest: int) -> None:
        self._parts: list[str] = []
        self._deepest = deepest
        self._depth = self._hidden = 0

    def start(self, tag: str, attributes: object) -> None:
        self._depth += 1
        if self._depth > self._deepest:
            raise TooDeep(f"the HTML's elements are nested more than {self._deepest:,} deep")
        self._hidden += tag in _UNSEEN
        self.data(_BREAKS.get(tag, ""))

    def end(self, tag: str) -> None:
        self._depth -= 1
        self._hidden -= tag in _UNSEEN
        self.data("\n\n" * (_BREAKS.get(tag) == "\n\n"))

    def data(self, data: str) -> None:
        if not self._hidden:
            self._parts.append(data)

    def close(self) -> str:
        return "".join(self._parts)


def _from_html(text: str) -> str:
    # A "<" that no ">" follows is text, as in "a<b". A browser would drop all that comes after it.
    markup, bracket, rest = text.rpartition(">")
    deepest = _DEEPEST_AMONG_MANY if markup.count("</") > _MANY_CLOSING_TAGS else _DEEPEST_ELEMENT
    parser = etree.HTMLParser(target=_Reader(deepest), encoding="utf-8", huge_tree=True)
    seen = etree.fromstring(
        f" {markup}{bracket}{rest.replace('<', '&lt;')}".encode("utf-8", "replace"), parser
    )
    lines = (" ".join(line.split()) for line in seen.splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


class _Policy(email.policy.Compat32):
    """The legacy policy takes any malformed header, and is many times quicker than the default."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:_LONGEST_HEADER]


class _Part(email.message.EmailMessage):
    def __init__(self, policy: Any = None) -> None:
        super().__init__(policy)
        self._depth, self._count = 0, [0]  # all parts of a mail share the count

    def attach(self, payload: Any) -> None:
        payload._depth, payload._count = self._depth + 1, self._count
        self._count[0] += 1
        if payload._depth > _DEEPEST_PART or self._count[0] > _MOST_PARTS:
            raise TooDeep(f"an e-mail may have {_MOST_PARTS:,} parts, nested {_DEEPEST_PART} deep")
        super().attach(payload)

    def is_attachment(self) -> bool:
        return self.get_content_disposition() == "attachment"

    def get_param(self, *args: Any, **options: Any) -> Any:
        """Without its charset, which a sender may make up."""
        with suppress(TypeError, ValueError):
            value = super().get_param(*args, **options)
            return value[2] if isinstance(value, tuple) else value
        return args[1] if len(args) > 1 else options.get("failobj")


def parse_message(text: str) -> email.message.Message:
    """Parse a mail. Raises `TooDeep` past the limits on its parts."""
    return email.message_from_string(text, _Part, policy=_Policy())


def _from_email(text: str) -> str:
    """The subject and the body, without attachments or signature. A text that has no mail headers is a body."""
    subject, message = "", None
    if _HEADER.match(text := text.lstrip()):
        message = parse_message(text.encode("utf-8", "replace").decode())
    if message is not None and any(name in message for name in _MAIL_HEADERS):
        subject = " ".join(str(message.get("subject", "")).split())
        with suppress(ValueError):
            subject = str(email.policy.default.header_factory("subject", subject))
        # A mail that is forwarded without a word is about the one that it carries.
        carried = (
            part.get_payload(0) for part in message.walk() if part.get_content_type() == "message/rfc822"
        )
        bodies = _bodies_in(message) or next(filter(None, map(_bodies_in, carried)), [])
        text = "\n\n".join(body for _, body in bodies)
    elif re.search(r"</\w+>|<br\b", text, re.IGNORECASE):
        text = _from_html(text)
    text = "\n\n".join(filter(None, [subject, before_signature(text, _STANDARD_DASHES)]))
    return text.encode("utf-8", "replace").decode()


def _bodies_in(part: Any) -> list[tuple[str, str]]:
    """The subtype and the text of each piece of its body. A picture in the middle cuts a body in two."""
    kind, subtype = part.get_content_maintype(), part.get_content_subtype()
    if part.is_attachment():
        return []
    if kind == "text" and subtype in ("plain", "html"):
        body = (
            _from_html(_decoded(part)) if subtype == "html" else _decoded(part).replace("\r\n", "\n").strip()
        )
        return [(subtype, body)] if body else []
    if kind != "multipart" or not part.is_multipart():
        return []
    parts = part.get_payload()
    if subtype == "alternative":
        plain_first = sorted(parts, key=lambda each: each.get_body(("plain",)) is None)
        return next(filter(None, map(_bodies_in, plain_first)), [])
    if subtype == "related" and (root := part.get_body(("html", "plain"))) is not None:
        parts = [each for each in parts if root in each.walk()]
    bodies: list[tuple[str, str]] = []
    for each in parts:
        if not (
            bodies and (each.get_param("name") or each.get_param("filename", header="content-disposition"))
        ):
            bodies += _bodies_in(each)
    return [each for each in bodies if each[0] == bodies[0][0]]  # one of another subtype is a list's footer


def _decoded(part: _Part) -> str:
    charset = part.get_content_charset("utf-8")
    if str(part.get("content-transfer-encoding", "")).strip().lower() in ("base64", "quoted-printable"):
        data = part.get_payload(decode=True)
        assert isinstance(data, bytes)
        return decode_with_charset(data, charset)
    # It is text already, except in a 7-bit charset such as ISO-2022-JP, whose bytes pass for ASCII.
    payload = str(part.get_payload())
    is_encoded = payload.isascii() and _SEVEN_BIT_CHARSET.search(charset)
    return decode_with_charset(payload.encode(), charset) if is_encoded else payload


def decode_with_charset(data: bytes, charset: str) -> str:
    """Decode `data` by the `charset` that a mail declares, or as UTF-8 if there is no such charset."""
    if not re.search("punycode|idna|escape", charset):  # codecs that are Python's own, and no charsets
        with suppress(LookupError, ValueError):
            return data.decode(charset, "replace")
    return data.decode("utf-8", "replace")
