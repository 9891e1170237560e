"""Bills and job reports, from stores, daemons or Prometheus."""
