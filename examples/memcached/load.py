"""Sends memcached a bounded load over four connections. usage: load.py PORT REQUESTS [BATCH]"""

import socket
import sys

port, requests = map(int, sys.argv[1:3])
batch = int(sys.argv[3]) if len(sys.argv) > 3 else 1
stored = b"STORED\r\n" * batch
connections = [socket.create_connection(("127.0.0.1", port), timeout=30) for _ in range(4)]
replies = [connection.makefile("rb") for connection in connections]
for first in range(0, requests // len(connections), batch):
    keys = (number % 1000 for number in range(first, first + batch))
    commands = b"".join(b"set key%d 0 0 5\r\nvalue\r\n" % key for key in keys)
    for connection in connections:
        connection.sendall(commands)
    for reply in replies:
        if reply.read(len(stored)) != stored:
            sys.exit("memcached did not store a key")
