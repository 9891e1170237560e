"""The verdict on each GPU: what is wrong, how bad that is, and what to do."""
