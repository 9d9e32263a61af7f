"""Mail files: one message as in `.eml`, or many in an mbox."""

import mailbox
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from email.parser import HeaderParser
from pathlib import Path

from sortal_model.text.cleaning import TooDeep, cleaned, decode_with_charset, parse_message
from sortal_model.text.preparing import LONGEST_MARKUP
from sortal_services.files.columns import ReadOptions
from sortal_services.files.rows import Row

MAX_READ_BYTES = LONGEST_MARKUP + 1  # enough to tell that a message is past the limit
_MAX_HEADER_CHARACTERS = 100_000
_MIME_HEADERS = re.compile(rb"(?:(?:[\w-]+:|[ \t]).*\n)+?(?:mime-version|content-type):", re.IGNORECASE)
_ESCAPED_SEPARATOR = re.compile(rb"^>(>*From )", re.MULTILINE)


def has_mime_headers(start: bytes) -> bool:
    """Whether a file that begins with `start` is a mail, as in a Maildir, where names have no suffix."""
    return bool(_MIME_HEADERS.match(start))


def read_mbox(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield a row for each message, with its Message-ID as the id."""
    with closing(mailbox.mbox(path, create=False)) as messages:
        for number, key in enumerate(messages.iterkeys(), 1):
            with messages.get_file(key) as file:
                data = file.read(MAX_READ_BYTES)
            header_block = data[:_MAX_HEADER_CHARACTERS].partition(b"\n\n")[0]
            headers = HeaderParser().parsestr(header_block.decode("latin-1"))
            message_id = str(headers.get("message-id", "")).strip("<> \t\r\n")
            if len(data) < MAX_READ_BYTES:
                data = _ESCAPED_SEPARATOR.sub(rb"\1", data)
            yield create_mail_row(data, f"message {number}", message_id, options, extracts_body=True)


def create_mail_row(
    data: bytes, location: str, row_id: str, options: ReadOptions, extracts_body: bool
) -> Row:
    """With `extracts_body`, the text is the subject and the body, unless the model extracts those itself."""
    if len(data) > LONGEST_MARKUP:
        return Row(location, id=row_id, problem=f"the message has over {LONGEST_MARKUP:,} bytes, the limit")
    try:
        text = decode_message(data, options.settings.encoding)
        if extracts_body and options.settings.clean != "email":
            text = cleaned(text, "email")
    except TooDeep as error:
        return Row(location, id=row_id, problem=str(error))
    return Row(location, text, options.get_path_label(), row_id)


def decode_message(data: bytes, encoding: str | None) -> str:
    """Decode each 8-bit part of a message by its declared charset, and the rest by `encoding` or the first one."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # an editor saved it again
        return data.decode("utf-16", "replace")
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    # Latin-1 maps each byte to one character, so an offset in the message is an offset in `data`.
    source = data.decode("latin-1")
    parts = [part for part in parse_message(source).walk() if not part.is_multipart()]
    default_charset = encoding or next(filter(None, (part.get_content_charset() for part in parts)), "cp1252")
    pieces, offset = [], 0
    for part in parts:
        payload = str(part.get_payload())
        if not payload.isascii() and (start := source.find(payload, offset)) >= 0:
            end = start + len(payload)
            pieces.append(decode_with_charset(data[offset:start], default_charset))
            pieces.append(decode_with_charset(data[start:end], part.get_content_charset(default_charset)))
            offset = end
    return "".join([*pieces, decode_with_charset(data[offset:], default_charset)])
