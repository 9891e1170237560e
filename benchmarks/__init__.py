"""What `make bench`, `make bench-fleet` and `make soak` run. They share the tests' support code."""
