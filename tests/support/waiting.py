import socket
import time


def wait_for(condition, seconds=20.0, what=None):
    """Returns the condition's first true value."""
    ends_at = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > ends_at:
            raise AssertionError(f"Not within {seconds} s: {what or condition}")
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
