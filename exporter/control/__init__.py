"""The socket through which commands reach the daemon on their own host."""
