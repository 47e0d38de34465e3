"""usage: append_server.py PORT

A single-threaded server that appends each request to ./log, calls fsync, and sends the request back.
"""

import os
import select
import socket
import sys


def main() -> None:
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=128)
    poller = select.epoll()
    poller.register(listener, select.EPOLLIN)
    clients: dict[int, socket.socket] = {}
    while True:
        for fd, _ in poller.poll():
            if fd == listener.fileno():
                client = listener.accept()[0]
                clients[client.fileno()] = client
                poller.register(client, select.EPOLLIN)
            elif request := clients[fd].recv(4096):
                os.write(log, request)
                os.fsync(log)
                clients[fd].sendall(request)
            else:
                clients.pop(fd).close()


if __name__ == "__main__":
    main()
