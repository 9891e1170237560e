# A Slurm node under systemd, with the prolog and epilog of deploy/slurm/.
paths:
  job_dir: /run/gpu-exporter-jobs
  kubelet_socket: null
  pod_logs: null
