"""What every TLS client of ours trusts."""

import ssl
from pathlib import Path

# Python turns it on by default, and refuses private authorities whose certificates leave out an extension,
# such as Strimzi's. Java and librdkafka take those. The chain, the dates and the host's name are still checked.
STRICT_PROFILE = ssl.VERIFY_X509_STRICT


def tls_context(authorities: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=authorities)
    context.verify_flags &= ~STRICT_PROFILE
    return context
