# docs/reference/docker.md describes the variables. Without a GPU, add compose.cpu.yaml.
name: gpu-kmeans

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  args:
    CUDA: ${CUDA:-12}

x-service: &service
  user: ${RUN_AS:-1000:1000}
  init: true
  volumes:
    - ${DATA_DIR:-..}:/data
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  cli:
    <<: *service
    build:
      <<: *build
      target: cli
    profiles: [cli]  # For `run`: `up` has no reason to start it.

  jupyter:
    <<: *service
    build:
      <<: *build
      target: jupyter
    environment:
      - JUPYTER_TOKEN  # If this is unset or empty, Jupyter makes a token and logs it.
    ports:
      - 127.0.0.1:${JUPYTER_PORT:-8888}:8888
