# A cluster on one host: a replica, two workers, Redis and Temporal. See docs/cluster.md.
# Put CONVO_API_TOKENS, REDIS_PASSWORD (letters and digits) and OPENAI_API_KEY in .env, then: docker compose up --build
# It needs Compose 2. The image runs `convo` as user 10001, with CONVO_HOME in the volume /data. You can also set:
#
#   TEAM       A file under configs/, which is mounted read-only. By default configs/assistant.yaml.
#   PORT       The service's port, on loopback only. By default 8000.
#   PACKAGES   Packages to add to the image for tools and generated code, such as "pandas matplotlib".
#   BASE       Any Debian or Ubuntu image with Python 3.11 or later and pip. By default python:3.13-slim.
#   OPENAI_BASE_URL, OAI_CONFIG_LIST           Passed to the workers. The image has no embedded model.
#   REDIS_IMAGE, TEMPORAL_IMAGE, CONVO_IMAGE   Other images to use.

x-convo: &convo
  image: ${CONVO_IMAGE:-convo}
  depends_on:
    redis: {condition: service_healthy}
    temporal: {condition: service_healthy}
  networks: [default, stores]
  volumes:
    - work:/data
    - ./configs:/app/configs:ro
  read_only: true
  tmpfs: [/tmp, "/home/convo:uid=10001"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-cluster: &cluster
  CONVO_TEMPORAL: temporal:7233
  CONVO_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

services:
  serve:
    <<: *convo
    build:
      context: .
      args:
        BASE: ${BASE:-python:3.13-slim}
        PACKAGES: ${PACKAGES:-}
    command: [serve, --host, 0.0.0.0, --port, "8000", --team, "${TEAM:-configs/assistant.yaml}"]
    environment:
      <<: *cluster
      CONVO_API_TOKENS: ${CONVO_API_TOKENS:?set it in .env}
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s

  worker:
    <<: *convo
    pull_policy: never # it is the image that serve builds
    command: [worker, --team, "${TEAM:-configs/assistant.yaml}"]
    environment:
      <<: *cluster
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OAI_CONFIG_LIST:
    deploy: {replicas: 2}
    stop_grace_period: 35s # the worker's own --grace, and time to clean up

  redis:
    image: ${REDIS_IMAGE:-redis:7}
    command: >-
      redis-server --requirepass ${REDIS_PASSWORD} --dir /data
      --appendonly yes --appendfsync always --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    networks: [stores]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # The development server, which keeps nothing over a restart. Workers then start the unfinished runs again from Redis.
  temporal:
    image: ${TEMPORAL_IMAGE:-temporalio/temporal:latest}
    entrypoint: [temporal]
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    networks: [stores]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 2s
      retries: 30
    restart: unless-stopped

networks:
  stores:
    internal: true

volumes:
  redis:
  work:
