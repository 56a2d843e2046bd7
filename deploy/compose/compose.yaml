# A cluster on one machine. See docs/deploy.md.
name: stipend

x-nats: &nats
  image: nats:2.14.2-alpine
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped
  networks: [journal]
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-enabled-only=true"]
    interval: 2s
    retries: 30

# NATS parses a variable's value as configuration, so these hold their own quotes.
x-nats-environment: &nats-environment
  PASSWORD: '"${NATS_PASSWORD:?write .env as docs/deploy.md says}"'
  ROUTES: '["nats://route:${NATS_PASSWORD}@nats-1:6222", "nats://route:${NATS_PASSWORD}@nats-2:6222", "nats://route:${NATS_PASSWORD}@nats-3:6222"]'

x-stipend: &stipend
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  # Longer than drain in runtime.yaml, so that calls in flight are settled.
  stop_grace_period: 60s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, journal]
  volumes: ["./config:/etc/stipend:ro"]
  env_file: [{path: secrets.env, required: false}]
  environment:
    STIPEND_NATS: nats://stipend:${NATS_PASSWORD}@nats-1:4222,nats://stipend:${NATS_PASSWORD}@nats-2:4222,nats://stipend:${NATS_PASSWORD}@nats-3:4222
    STIPEND_ADMIN_KEY: ${STIPEND_ADMIN_KEY:?write .env as docs/deploy.md says}
    STIPEND_METRICS_KEY: ${STIPEND_METRICS_KEY:?write .env as docs/deploy.md says}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8113/readyz"]
    interval: 5s
    start_period: 60s
  deploy: {replicas: 2}

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NAME: nats-1}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NAME: nats-2}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NAME: nats-3}
    volumes: ["./nats.conf:/etc/nats/nats.conf:ro", "nats-3:/data"]

  controller:
    <<: *stipend
    command: [serve, controller, --listen, ":8113"]
    env_file: [{path: secrets.env, required: false}, {path: providers.env, required: false}]
  executor:
    <<: *stipend
    command: [serve, executor, planner, judge, memory, --listen, ":8113"]
  telemetry:
    <<: *stipend
    command: [serve, telemetry, --listen, ":8113"]
  # Any member takes any request. This one has the published port, so it is alone.
  bridge:
    <<: *stipend
    command: [serve, bridge, a2a, --listen, ":8113"]
    deploy: {replicas: 1}
    ports: ["127.0.0.1:8113:8113"]

  # Neither of these asks for a key, so they too are published on loopback only.
  jaeger:
    image: jaegertracing/all-in-one:1.75.0
    restart: unless-stopped
    environment: {COLLECTOR_OTLP_HTTP_HOST_PORT: "0.0.0.0:4318", MEMORY_MAX_TRACES: "100000"}
    ports: ["127.0.0.1:16686:16686"]
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [metrics-key]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

networks:
  journal: {internal: true}

secrets:
  metrics-key: {environment: STIPEND_METRICS_KEY}

volumes: {nats-1: {}, nats-2: {}, nats-3: {}, prometheus: {}}
