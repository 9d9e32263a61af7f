"""Kafka and Redis with TLS and logins, and small stand-ins for an identity provider and a Schema Registry."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from sortal.local.kafka import KafkaServer
from sortal.local.redis import RedisServer
from sortal.local.server import LOOPBACK, free_port

PASSWORD = "hunter2-s3cret"
_LOGIN = "org.apache.kafka.common.security"


def bare_authority():
    """Without the key usage that RFC 5280 asks for, as Strimzi's is."""
    usual = trustme.CA()
    key, given = usual._private_key, usual._certificate
    builder = x509.CertificateBuilder(
        given.issuer,
        given.subject,
        key.public_key(),
        1,
        given.not_valid_before_utc,
        given.not_valid_after_utc,
    )
    for extension in given.extensions:
        if not isinstance(extension.value, x509.KeyUsage):
            builder = builder.add_extension(extension.value, extension.critical)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.CA.from_pem(pem, usual.private_key_pem.bytes())


class Certificates:
    def __init__(self, folder):
        authority = bare_authority()
        self.ca, self.server, self.client, self.key = (
            folder / f"{name}.pem" for name in ("ca", "server", "client", "key")
        )
        authority.cert_pem.write_to_path(self.ca)
        for path, issued in (
            (self.server, authority.issue_cert(LOOPBACK)),
            (self.client, authority.issue_cert("sortal")),
        ):
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            form = (
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
            )  # the only one that Kafka reads
            path.write_bytes(
                key.private_bytes(*form, serialization.NoEncryption()) + issued.cert_chain_pems[0].bytes()
            )
        self.key.write_bytes(
            key.private_bytes(*form, serialization.BestAvailableEncryption(PASSWORD.encode()))
        )


class SecuredKafka(KafkaServer):
    """Its plain listener is the tests' own way in."""

    format_options = tuple(
        f"--add-scram=SCRAM-SHA-{bits}=[name=sortal,password={PASSWORD}]" for bits in (256, 512)
    )

    def __init__(self, folder, certificates):
        super().__init__(folder, free_port())
        self.certificates = certificates
        self.tls, self.mutual, self.sasl = (f"{LOOPBACK}:{free_port()}" for _ in range(3))

    def properties(self):
        usual, more = super().properties(), f",TLS://{self.tls},MUTUAL://{self.mutual},SASL://{self.sasl}"
        logins = {
            "plain": f'plain.PlainLoginModule required user_sortal="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        return usual | {
            "listeners": usual["listeners"] + more,
            "advertised.listeners": usual["advertised.listeners"] + more,
            "listener.security.protocol.map": usual["listener.security.protocol.map"]
            + ",TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificates.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            **{
                f"listener.name.sasl.{name}.sasl.jaas.config": f"{_LOGIN}.{login};"
                for name, login in logins.items()
            },
            "connections.max.reauth.ms": 3_600_000,  # so that a connection ends with its token
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "allow.everyone.if.no.acl.found": "true",
        }


class SecuredRedis(RedisServer):
    def __init__(self, folder, certificates):
        super().__init__(folder, free_port())
        self.certificates = certificates

    def command(self):
        files = self.certificates
        return [
            *super().command(),
            *("--port", "0", "--tls-port", str(self.port), "--requirepass", PASSWORD),
            *(
                "--tls-cert-file",
                files.server,
                "--tls-key-file",
                files.server,
                "--tls-ca-cert-file",
                files.ca,
            ),
        ]


def token(seconds=600):
    """Unsigned, which Kafka's validator for tests takes. Its expiry is checked."""
    parts = {"alg": "none"}, {"sub": "sortal", "iat": time.time() - 1, "exp": time.time() + seconds}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


def signed_as_msk_does():
    return token(), (time.time() + 600) * 1000


def expired():
    return token(-60)


def basic(name):
    return "Basic " + base64.b64encode(f"{name}:{PASSWORD}".encode()).decode()


@contextmanager
def json_server(answer, certificates):
    """Yields an https URL. `answer` maps a path, an Authorization header and a body to a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value = answer(self.path, self.headers.get("Authorization"), body.decode())
            self.send_response(status)
            self.send_header("Content-Length", str(len(data := json.dumps(value).encode())))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates.server)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
