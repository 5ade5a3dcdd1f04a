"""Loads memcached as memtier_benchmark does by default: 200 connections, with one request in flight
on each, and one SET of 32 bytes to ten GETs.

usage: memcached_load.py PORT REQUESTS
"""

import socket
import sys

CONNECTIONS = 200

if __name__ == "__main__":
    port, requests = map(int, sys.argv[1:])
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]
    for turn in range(requests // CONNECTIONS):
        request = b"get key\r\n" if turn % 11 else b"set key 0 0 32\r\n" + bytes(32) + b"\r\n"
        for connection in connections:
            connection.sendall(request)
        for connection in connections:
            connection.recv(4096)
