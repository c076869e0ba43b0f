# ANYSHAPE_TOKEN=... docker compose -f docker/compose.yaml up        the CPU server, on port 8000
# ANYSHAPE_TOKEN=... docker compose -f docker/compose.yaml up cuda   the CUDA server, on port 8001
name: anyshape

x-server: &server
  environment:
    # If it is empty, the server makes a token and prints it.
    ANYSHAPE_TOKEN: ${ANYSHAPE_TOKEN:-}
  read_only: true
  volumes: ["cache:/cache"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The memory budget is 75% of this. Add `cpus` to limit the threads.
  mem_limit: ${ANYSHAPE_CONTAINER_MEMORY:-4g}
  stop_grace_period: 15s
  restart: unless-stopped

services:
  cpu:
    <<: *server
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    ports: ["127.0.0.1:8000:8000"]

  cuda:
    <<: *server
    profiles: [cuda]
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    ports: ["127.0.0.1:8001:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  cache:
