services:
  exporter:
    pid: host
    environment:
      GPU_EXPORTER_BACKEND: amdgpu
    volumes:
      - /etc/passwd:/etc/passwd:ro  # for the names of users
    devices: [/dev/kfd, /dev/dri]
