"""A real RPC server and tracker, and a cable that can be pulled. All on 127.0.0.1."""

import selectors
import socket
import threading
from contextlib import contextmanager, suppress

from tvm import rpc
from tvm.rpc.tracker import Tracker

HOST = "127.0.0.1"
ELF = b"\x7fELF"  # how an uploaded library starts


@contextmanager
def running(kind, **options):
    service = kind(host=HOST, port=19100, port_end=19400, silent=True, **options)
    try:
        yield service
    finally:
        service.terminate()


def server(**options):
    return running(rpc.Server, **options)


def tracker():
    return running(Tracker)


def unused_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Cable:
    """Passes bytes on to a server. It is cut when `fails` says so, given the uploads so far."""

    def __init__(self, port, fails, *, for_good=False):
        self._listener = socket.create_server((HOST, 0))
        self.address = f"rpc://{HOST}:{self._listener.getsockname()[1]}"
        self.uploads = self.cuts = 0
        threading.Thread(target=self._serve, args=(port, fails, for_good), daemon=True).start()

    def _serve(self, port, fails, for_good):
        with suppress(OSError), self._listener:
            while not (for_good and self.cuts):
                with (
                    self._listener.accept()[0] as near,
                    socket.create_connection((HOST, port)) as far,
                ):
                    self._carry(near, far, fails)

    def _carry(self, near, far, fails):
        with suppress(OSError), selectors.DefaultSelector() as selector:
            for end, other in ((near, far), (far, near)):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(end, selectors.EVENT_READ, other)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 20)):
                        return
                    if key.fileobj is near and ELF in data:
                        self.uploads += 1
                        if fails(self.uploads):
                            self.cuts += 1
                            return
                    key.data.sendall(data)
