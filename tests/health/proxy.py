"""Carries the connections that this host's firewall redirects to port 9999 on to where they were going.

On SIGTERM it closes them all in order, and new ones are refused.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress

SO_ORIGINAL_DST = 80


def close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def carry(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    close(target)


def serve(listener, connections):
    # In one write, since two proxies share a log.
    os.write(sys.stdout.fileno(), b"the proxy listens\n")
    while True:
        client, _ = listener.accept()
        goal = client.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)
        with suppress(OSError):
            server = socket.create_connection((socket.inet_ntoa(goal[4:8]), int.from_bytes(goal[2:4], "big")))
            connections += [client, server]
            for ends in ((client, server), (server, client)):
                threading.Thread(target=carry, args=ends, daemon=True).start()


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    connections = []
    with suppress(KeyboardInterrupt), socket.create_server(("", 9999)) as listener:
        serve(listener, connections)
    for connection in connections:
        close(connection)


main()
