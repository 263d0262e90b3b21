# HEARTH_ADMIN_TOKEN=... MODELS=/path/to/models docker compose -f docker/compose.yaml up
services:
  hearth:
    build: {context: .., dockerfile: docker/Dockerfile}
    image: hearth
    read_only: true
    cap_drop: [ALL]
    environment: [HEARTH_ADMIN_TOKEN]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${MODELS:-../models}:/models:ro", "state:/state"]
    stop_grace_period: 30s
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus.yaml:/etc/prometheus/prometheus.yml:ro"]
volumes:
  state: {}
