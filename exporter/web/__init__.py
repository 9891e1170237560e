"""The HTTP server, with its TLS, passwords and routes."""
