services:
  exporter:
    pid: host
    environment:
      GPU_EXPORTER_BACKEND: nvml
      GPU_EXPORTER_EXIT_AFTER_BACKEND_DOWN: 15m
    volumes:
      - /etc/passwd:/etc/passwd:ro  # for the names of users
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}
