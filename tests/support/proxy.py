import re
import socket
import threading
import time
from contextlib import suppress

HANDOVER = re.compile(rb".3\r\n\$8\r\nsmessage\r\n\$\d+\r\n\S*:runner:")


class Proxy:
    """Stands between clients and a Redis on loopback, and misbehaves on request."""

    def __init__(self, port, own_port=0):
        self.target = port
        self._listener = socket.create_server(("127.0.0.1", own_port))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._links = set()
        self._lock = threading.Lock()
        self._drops = []
        self.dropped = 0
        self.swallowing = self.swallowing_requests = False
        self.handovers = 0
        self.reply_delay = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_reply(self, request=b"", reply=b"", times=1):
        """Redis runs a request that contains `request`; if its reply has `reply`, it is lost."""
        with self._lock:
            self._drops += [(request, reply)] * times

    def silence(self):
        """The connections open now stay open, and carry nothing. New ones work."""
        for link in list(self._links):
            link.silent = True

    def cut(self):
        for link in list(self._links):
            link.close()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    link = _Link(client, socket.create_connection(("127.0.0.1", self.target)))
                except OSError:
                    client.close()
                    continue
                self._links.add(link)
                for upstream in (True, False):
                    threading.Thread(target=self._carry, args=[link, upstream], daemon=True).start()

    def _carry(self, link, upstream):
        source, sink = link.ends if upstream else link.ends[::-1]
        with suppress(OSError):
            while data := source.recv(65536):
                if link.silent or self.swallowing or (upstream and self.swallowing_requests):
                    link.silent = True
                    continue
                if upstream:
                    link.request += data
                else:
                    request, link.request = link.request, b""
                    if self._should_drop(request, data):
                        break
                    self.handovers += bool(HANDOVER.match(data))
                    time.sleep(self.reply_delay)
                sink.sendall(data)
        if upstream or not link.silent:
            link.close()
            self._links.discard(link)

    def _should_drop(self, request, reply):
        writes = b"EVAL" in request[:20] or b"ZADD" in request[:20]
        if not (request.startswith(b"*") and writes) or reply.startswith(b"-"):
            return False
        with self._lock:
            for drop in self._drops:
                if drop[0] in request and drop[1] in reply:
                    self._drops.remove(drop)
                    self.dropped += 1
                    return True
        return False


class _Link:
    def __init__(self, client, server):
        self.ends, self.silent, self.request = (client, server), False, b""
        for end in self.ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
