# In dcgm-exporter's place, with its names beside ours while dashboards move over.
web:
  listen_address: ":9400"
metrics:
  names: [native, dcgm-classic]
