"""Usage that lasts: the tenants' counters, and the store."""
