"""How many of the pool's threads to use while other programs want the cores too."""

WINDOW = 0.2  # seconds of work between two decisions; Windows counts CPU time in steps of 16 ms
PATIENCE = 10  # windows before one more thread is tried again
BUSY = 0.68  # the share of its time that a thread with a core of its own spends running, at the least


class ThreadCount:
    """Leaves out a thread that shares its core, since that one stalls all the others half of the time."""

    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._seconds = self._cpu_seconds = 0.0
        self._calm = 0  # windows in a row

    def note(self, seconds: float, cpu_seconds: float) -> None:
        """Record what a plan took. A waiting thread soon sleeps, so stalls show as unused CPU time."""
        self._seconds += seconds
        self._cpu_seconds += cpu_seconds
        if self._seconds < WINDOW:
            return
        if self.threads > 1 and self._cpu_seconds < BUSY * self.threads * self._seconds:
            self.threads, self._calm = self.threads - 1, 0
        else:
            self._calm += 1
            if self._calm >= PATIENCE:
                self.threads = min(self.threads + 1, self._most)
        self._seconds = self._cpu_seconds = 0.0
