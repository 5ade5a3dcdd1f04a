"""Sends memcached a bounded load over four connections. usage: load.py PORT REQUESTS"""

import socket
import sys

port, requests = map(int, sys.argv[1:3])
connections = [socket.create_connection(("127.0.0.1", port), timeout=30) for _ in range(4)]
for number in range(requests // len(connections)):
    for connection in connections:
        connection.sendall(b"set key%d 0 0 5\r\nvalue\r\n" % (number % 1000))
    for connection in connections:
        if connection.recv(64) != b"STORED\r\n":
            sys.exit("memcached did not store a key")
