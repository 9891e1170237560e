import time


def eventually(check, seconds=20, pause=0.03):
    """Return the first true result of `check`. A failed assertion or look-up is tried again."""
    deadline = time.monotonic() + seconds
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
            if result:
                return result
            assert not late, f"still {result!r} after {seconds} s"
        except (AssertionError, LookupError, OSError):
            if late:
                raise
        time.sleep(pause)
