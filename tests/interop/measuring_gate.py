"""A relay that keeps perf_analyzer's requests from outrunning its own measurement.

The tool starts to send, and only then clears its records and reads the server's statistics. Replies
that come sooner are lost to it: with --request-count it then counts too few, waits for ever, or
finds no model version whose count rose.
"""

import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from harness import Server

REQUEST_LINE = re.compile(rb"(?:GET|POST) /v2/models/\S+/(infer|stats) HTTP/")


def relay(client, server, is_measuring):
    action = None
    while True:
        source = select.select([client, server], [], [])[0][0]
        data = source.recv(1 << 16)
        if not data:
            return
        if source is server:
            if action == b"stats":
                is_measuring.set()
            client.sendall(data)
            continue
        if request := REQUEST_LINE.match(data):
            action = request[1]
        if action == b"infer":
            is_measuring.wait()
        server.sendall(data)


@contextmanager
def measuring_gate(daemon):
    """Passes every byte unchanged, but holds inferences until statistics have been read once."""
    is_measuring = threading.Event()

    def connect(client, *_):
        with (
            suppress(ConnectionError),
            socket.create_connection(("127.0.0.1", daemon.port)) as server,
        ):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay(client, server, is_measuring)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), connect) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield Server(listener.server_address[1])
        finally:
            is_measuring.set()
            listener.shutdown()
