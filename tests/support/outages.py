"""The three ways in which a server is away: it refuses connections, resets them, or says nothing."""

import socket
import struct
import threading
from contextlib import suppress

from sortal.local.kafka import KafkaServer
from sortal.local.server import LOOPBACK, free_port

OUTAGES = ["refused", "reset", "silent"]


class Link:
    """A port on loopback that forwards to another, until it is cut."""

    def __init__(self, target_port):
        self.port, self._target = free_port(), (LOOPBACK, target_port)
        self.address = f"{LOOPBACK}:{self.port}"
        self._outage, self._listener, self._sockets = None, None, set()
        self.mend()

    def cut(self, outage):
        self._outage = outage
        if outage == "refused":
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
            self._listener = None
        if outage != "silent":
            self._reset_all()

    def mend(self):
        self._reset_all()  # what a silence swallowed is gone
        self._outage = None
        if self._listener is None:
            self._listener = socket.create_server((LOOPBACK, self.port))
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def close(self):
        if self._listener:
            self.cut("refused")

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                self._sockets.add(near)
                try:
                    if self._outage == "reset":
                        raise ConnectionResetError
                    self._sockets.add(far := socket.create_connection(self._target))
                except OSError:
                    self._reset(near)
                    continue
                for pair in ((near, far), (far, near)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self._outage is None:
                    sink.sendall(data)
            if self._outage is None:
                sink.shutdown(socket.SHUT_WR)

    def _reset_all(self):
        for each in list(self._sockets):
            self._reset(each)

    def _reset(self, connection):
        self._sockets.discard(connection)
        with suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RD)  # wakes its reader, or closing would wait for that
        connection.close()


class RemoteKafka(KafkaServer):
    """It creates topics on demand and hangs up on large requests, as some hosted ones do.

    Clients that are given `link.address` reach it only through that link.
    """

    def __init__(self, folder):
        super().__init__(folder, free_port())
        self._behind = free_port()
        self.link = Link(self._behind)

    def properties(self):
        usual = super().properties()
        return usual | {
            "listeners": f"{usual['listeners']},LINK://{LOOPBACK}:{self._behind}",
            "advertised.listeners": f"{usual['advertised.listeners']},LINK://{self.link.address}",
            "listener.security.protocol.map": f"{usual['listener.security.protocol.map']},LINK:PLAINTEXT",
            "auto.create.topics.enable": "true",
            "socket.request.max.bytes": 1_046_528,
        }
