"""The `nvidia-smi` backend."""
