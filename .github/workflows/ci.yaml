name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: python:3.11-bookworm
      options: --init --cap-add SYS_PTRACE --sysctl net.ipv6.conf.lo.disable_ipv6=0
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory '*' && .ci/run

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - run: docker buildx build --platform linux/amd64,linux/arm64 .
      - run: docker buildx build --load --tag localhost/gpu-exporter .
      - run: docker run --rm --read-only localhost/gpu-exporter query --backend simulated
