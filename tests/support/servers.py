import shutil
import signal
import subprocess

import redis

from .waiting import free_port, wait_for


class RedisServer:
    """A real Redis on loopback. `options` are its command line's, such as "--maxmemory", "4mb"."""

    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options, self.port = folder, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.start()

    def start(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "The tests need redis-server or valkey-server."
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [program, *address, "--save", "", "--logfile", "redis.log", *self.options],
            cwd=self.folder,
        )
        wait_for(self._answers, what="Redis starts")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def cut_subscriptions(self):
        return self.client.client_kill_filter(_type="pubsub")
