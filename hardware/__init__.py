"""`make hardware`: checks the exporter on a real GPU, and records what the driver says."""
