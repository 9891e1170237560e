import threading
import time


class Ticking:
    """Calls a function with the seconds since the start, fifty times a second, until stopped."""

    def __init__(self, function):
        self._stop = threading.Event()
        began = time.monotonic()
        function(0.0)

        def run():
            while not self._stop.wait(0.02):
                function(time.monotonic() - began)

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
