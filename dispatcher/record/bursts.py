"""Whether to leave the host's cores to deliveries for a moment, and make rows later."""

import math
from time import monotonic, process_time

import psutil

# A read of this size takes the recorder about as long as it waits between reads.
BURST_BYTES = 2**18
OVER_AFTER_SECONDS, LONGEST_WAIT_SECONDS, MEASURE_FOR_SECONDS = 0.2, 5.0, 0.1
# Counting the recorder's own. With less, Redis and a runner would share one.
ENOUGH_FREE_CORES = 1.5


class Bursts:
    def __init__(self) -> None:
        self._began_at = self._seen_at = -math.inf
        self._measured = (monotonic(), _free_seconds())
        self._has_cores = False

    def note_read(self, size: int, is_behind: bool) -> None:
        """A burst that comes before the last is worked off is part of it."""
        if size >= BURST_BYTES:
            now = monotonic()
            if not is_behind and now - self._seen_at > OVER_AFTER_SECONDS:
                self._began_at = now
            self._seen_at = now

    def stop_waiting(self) -> None:
        """Until the next burst."""
        self._began_at = -math.inf

    def should_wait(self) -> bool:
        now, (measured_at, free) = monotonic(), self._measured
        if now - self._seen_at > OVER_AFTER_SECONDS or now - self._began_at > LONGEST_WAIT_SECONDS:
            return False
        if now - measured_at > MEASURE_FOR_SECONDS:
            self._measured = (now, _free_seconds())
            cores = (self._measured[1] - free) / (now - measured_at)
            # What was measured before the burst says nothing.
            self._has_cores = cores >= ENOUGH_FREE_CORES and measured_at >= self._began_at
        return not self._has_cores


def _free_seconds() -> float:
    return float(psutil.cpu_times().idle) + process_time()
