"""The same six tickets, as different programs export them."""

import csv
import io
import json
from email.message import EmailMessage

import fastavro
import pyarrow.parquet

ROWS = [
    {"id": "t1", "text": "We were billed twice in March", "label": "billing"},
    {"id": "t2", "text": "The café app rejects my password", "label": "login"},
    {"id": "t3", "text": 'The courier wrote "delivered", but nothing came', "label": "shipping"},
    {"id": "t4", "text": "Please correct the tax on our bill", "label": "billing"},
    {"id": "t5", "text": "My password link has expired", "label": "login"},
    {"id": "t6", "text": "The courier lost our crate", "label": "shipping"},
]


def drop_field(name, rows=ROWS):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


def encode_json_lines(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def encode_csv(rows=ROWS, **dialect):
    writer = csv.DictWriter(buffer := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue().encode()


def encode_parquet(rows=ROWS):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def encode_avro(rows=ROWS, codec="null"):
    """As Kafka Connect does: the value is nullable, and the last one is a tombstone."""
    fields = [{"name": name, "type": ["null", "string"]} for name in rows[0]]
    schema = ["null", {"type": "record", "name": "Ticket", "fields": fields}]
    fastavro.writer(buffer := io.BytesIO(), schema, [*rows, None], codec=codec)
    return buffer.getvalue()


def encode_mail(body, subject=None, message_id=None, **content_options):
    message = EmailMessage()
    for name, value in {"From": "a@example.com", "Subject": subject, "Message-ID": message_id}.items():
        if value:
            message[name] = value
    message.set_content(body, **content_options)
    return bytes(message)


def encode_mbox(rows=ROWS):
    return b"".join(
        b"From a@example.com Mon Mar  2 09:01:00 2026\n%b\n"
        % encode_mail(row["text"], message_id=f"<{row['id']}>", cte="base64")
        for row in rows
    )


def write_files(directory, contents):
    """Write `contents`, a mapping from relative paths to bytes or text, and return `directory`."""
    for name, content in contents.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory
