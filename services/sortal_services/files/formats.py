"""Identifies a file's format from its first bytes and its suffix, and refuses those that sortal does not read."""

import re
from typing import Literal, NamedTuple

from sortal_model.errors import SortalError

type ContainerFormat = Literal["xlsx", "parquet", "avro", "mbox"]

SIGNATURE_BYTES = 512
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xls", ".xlsx")  # some programs name a TSV file .xls
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
HTML_SUFFIXES = (".html", ".htm", ".xhtml")
EXTRACT_ADVICE = "extract it, and give the file or the directory"
_CONVERT_ADVICE = "convert it to CSV or JSON Lines, with a column for the text"
_SPREADSHEET_ADVICE = "open it in a spreadsheet program, and save it as xlsx or CSV"
_DOCUMENT_ADVICE = "save its text as a .txt file"
_MARKUP_ADVICE = f"{_CONVERT_ADVICE}; or if it is one document, name it .txt and give its directory"


class _UnsupportedFormat(NamedTuple):
    name: str
    advice: str
    suffixes: str
    signature: bytes | None = None


_UNSUPPORTED_FORMATS = [
    _UnsupportedFormat("YAML", _MARKUP_ADVICE, ".yaml .yml", rb"%YAML "),
    _UnsupportedFormat("TOML", _MARKUP_ADVICE, ".toml"),
    _UnsupportedFormat("an SQL dump", _CONVERT_ADVICE, ".sql"),
    _UnsupportedFormat("an ARFF file", _CONVERT_ADVICE, ".arff"),
    _UnsupportedFormat("an SQLite database", _CONVERT_ADVICE, "", rb"SQLite format 3\0"),
    _UnsupportedFormat("an ORC file", _CONVERT_ADVICE, ".orc"),
    _UnsupportedFormat("an Arrow file", _CONVERT_ADVICE, ".arrow .feather", rb"ARROW1\0"),
    _UnsupportedFormat("a Python pickle", _CONVERT_ADVICE, ".pkl .pickle"),
    _UnsupportedFormat("an Outlook file", "export it as .eml or mbox", ".pst .ost"),
    _UnsupportedFormat(
        "an OpenDocument, Numbers or xlsb spreadsheet", _SPREADSHEET_ADVICE, ".ods .numbers .xlsb"
    ),
    _UnsupportedFormat("a word processor document", _DOCUMENT_ADVICE, ".docx .odt .rtf", rb"\{\\rtf"),
    _UnsupportedFormat(
        "a binary Office file (.xls, .doc or .msg) or an encrypted workbook",
        "save it as xlsx, CSV, .txt or .eml, without a password",
        "",
        rb"\xd0\xcf\x11\xe0",
    ),
    _UnsupportedFormat("a PDF document", _DOCUMENT_ADVICE, "", rb"%PDF-\d"),
    _UnsupportedFormat("a tar archive", EXTRACT_ADVICE, "", rb"(?s).{257}ustar[\0 ]"),
    _UnsupportedFormat("a 7z or RAR archive", EXTRACT_ADVICE, "", rb"7z\xbc\xaf|Rar!\x1a"),
    _UnsupportedFormat(
        "compressed with Snappy, Brotli, LZO or deflate",
        "decompress it, or write it with gzip or zstd",
        ".snappy .sz .br .lzo .deflate",
    ),
]
_UNSUPPORTED_BY_SUFFIX = {
    suffix: entry for entry in _UNSUPPORTED_FORMATS for suffix in entry.suffixes.split()
}
_UNSUPPORTED_BY_SIGNATURE = {
    re.compile(entry.signature): entry for entry in _UNSUPPORTED_FORMATS if entry.signature
}
_CONTAINER_SIGNATURES: dict[ContainerFormat, bytes] = {
    "xlsx": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1\x15",
    "avro": rb"Obj\x01",
    "mbox": rb"From \S+ .*\d\d:\d\d.*\n[\w-]+:",
}
_HTML_START = re.compile(r"(<\?xml[^>]*>\s*)?<(!doctype html|html|head|meta|table)\b", re.IGNORECASE)


def detect_container_format(signature: bytes, suffix: str) -> ContainerFormat | None:
    """Return the format of a file that a library reads, or None for text. Raises for an unsupported format."""
    container = next(
        (name for name, pattern in _CONTAINER_SIGNATURES.items() if re.match(pattern, signature)), None
    )
    if container not in (None, "xlsx"):  # other formats share a workbook's ZIP signature
        return container
    matches = (entry for pattern, entry in _UNSUPPORTED_BY_SIGNATURE.items() if pattern.match(signature))
    if unsupported := _UNSUPPORTED_BY_SUFFIX.get(suffix) or next(matches, None):
        raise create_format_error(unsupported.name, unsupported.advice)
    if container is None and suffix in (".parquet", ".avro", ".mbox") and (signature or suffix != ".mbox"):
        raise SortalError(f"it is named {suffix}, but does not begin as such a file does; export it again")
    return container


def is_html_document(start: str, suffix: str) -> bool:
    """Whether a text file that begins with `start` is one HTML page. Raises for XML, or HTML named as a table."""
    if suffix in (".txt", ".md"):
        return False
    is_html = bool(_HTML_START.match(start))
    if is_html and suffix in (*TABLE_SUFFIXES, *JSON_SUFFIXES):
        raise create_format_error(f"HTML, although it is named {suffix}", _SPREADSHEET_ADVICE)
    if is_html or suffix in HTML_SUFFIXES:
        return True
    if suffix == ".xml" or start.startswith("<?xml"):
        raise create_format_error("XML", _SPREADSHEET_ADVICE if suffix in TABLE_SUFFIXES else _MARKUP_ADVICE)
    return False


def create_format_error(format_name: str, advice: str) -> SortalError:
    return SortalError(f"it is {format_name}, which sortal does not read; {advice}")
