# The simulated node of docs/walk-through.md, with a file that plays the kernel's log.
backend: simulated
web:
  listen_address: 127.0.0.1:9450
paths:
  state_dir: ../.state/demo
  kernel_log: ../.state/kernel.log
  kubelet_socket: null
  pod_logs: null
