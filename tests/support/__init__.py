"""What the tests share: a made-up host, and real processes and servers to run on it."""
