"""The ways to read GPUs. Vendor words and units stop here; `exporter.vendors` lists them."""
