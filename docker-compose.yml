# A whole cluster on one Docker host. docs/cluster.md has the steps; there are no default secrets.
name: clfq

x-clfq: &clfq
  image: clfq
  build: { context: ., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped

x-worker: &worker
  <<: *clfq
  command: [clfq, worker]
  environment:
    CLFQ_URL: redis://:${CLFQ_SECRET:?make one with openssl rand -hex 24}@redis:6379/0
    CLFQ_MLFLOW_URL: http://mlflow:5000
  depends_on:
    mlflow: { condition: service_healthy }
  healthcheck:
    test: [CMD-SHELL, 'clfq workers --json | grep -qF "\"host\": \"$$(hostname)\""']
    interval: 30s
    start_period: 60s
  stop_grace_period: 60s # time to write a checkpoint and hand the job back

services:
  redis:
    image: valkey/valkey:9
    user: valkey
    restart: unless-stopped
    # The settings come through standard input, since arguments are visible to other users.
    command:
      - sh
      - -c
      - |
        exec valkey-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass "$$REDISCLI_AUTH"
        appendonly yes
        appendfsync always
        maxmemory-policy noeviction
        END
    environment:
      REDISCLI_AUTH: ${CLFQ_SECRET:?make one with openssl rand -hex 24}
    ports: ["${CLFQ_HOST:-127.0.0.1}:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "valkey-cli -p 6379 ping | grep -q PONG"]
      interval: 5s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 24}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD-SHELL, "pg_isready -h 127.0.0.1 -p 5432 -U mlflow"]
      interval: 5s

  mlflow:
    <<: *clfq
    command: >-
      clfq up --foreground --workers 0 --listen 0.0.0.0 --mlflow-port 5000
      --redis redis://redis:6379/0
    environment:
      CLFQ_SECRET: ${CLFQ_SECRET:?make one with openssl rand -hex 24}
      CLFQ_MLFLOW_DATABASE: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?}@postgres:5432/mlflow
      CLFQ_MLFLOW_URL: http://${CLFQ_HOST:-127.0.0.1}:5000
    ports: ["${CLFQ_HOST:-127.0.0.1}:5000:5000"]
    volumes: ["artifacts:/data"]
    depends_on:
      redis: { condition: service_healthy }
      postgres: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:5000/health")
      interval: 5s
      start_period: 120s

  worker:
    <<: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  redis:
  postgres:
  artifacts:
