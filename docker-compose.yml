# Kafka, ClickHouse, Grafana and slotstream on one machine, with a generated week of history.
# To watch a real cluster instead, add deploy/compose/cluster.yml: see docs/deployment.md.
name: slotstream-demo

x-environment: &environment
  SLOTSTREAM_KAFKA: kafka:19092
  SLOTSTREAM_CLICKHOUSE: http://slotstream@clickhouse:8123/slotstream
  SLOTSTREAM_CLICKHOUSE_PASSWORD: &clickhouse-password ${SLOTSTREAM_CLICKHOUSE_PASSWORD:-slotstream-demo}
  SLOTSTREAM_HTTP_TOKEN: ${SLOTSTREAM_HTTP_TOKEN:-slotstream-demo}
  SLOTSTREAM_LISTEN: 0.0.0.0:8470

x-slotstream: &slotstream
  build: {context: ., dockerfile: deploy/Dockerfile}
  environment: *environment
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
    clickhouse: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8470/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  source:
    <<: *slotstream
    command: [demo]
    restart: "no"
    healthcheck: {disable: true}

  worker:
    <<: *slotstream
    command: [run, --role, worker]

  sink:
    <<: *slotstream
    command: [run, --role, sink]
    ports: ["127.0.0.1:8470:8470"]

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 20s
      timeout: 20s
      start_period: 90s

  clickhouse:
    image: clickhouse/clickhouse-server:26.11
    environment:
      CLICKHOUSE_USER: slotstream
      CLICKHOUSE_PASSWORD: *clickhouse-password
      GRAFANA_CLICKHOUSE_PASSWORD: &reader-password ${GRAFANA_CLICKHOUSE_PASSWORD:-grafana-demo}
    ports: ["127.0.0.1:8123:8123"]
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./deploy/compose/grafana-user.xml:/etc/clickhouse-server/users.d/grafana-user.xml:ro
    ulimits:
      nofile: 262144
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      timeout: 5s
      start_period: 60s

  grafana:
    image: grafana/grafana:12.2.1
    environment:
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-slotstream-demo}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/slotstream/slotstream-usage.json
      CLICKHOUSE_HOST: clickhouse
      CLICKHOUSE_PORT: "8123"
      CLICKHOUSE_SECURE: "false"
      CLICKHOUSE_DATABASE: slotstream
      CLICKHOUSE_USER: grafana
      CLICKHOUSE_PASSWORD: *reader-password
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/slotstream:ro
    restart: unless-stopped
    depends_on:
      clickhouse: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 120s

volumes:
  kafka:
  clickhouse:
  grafana:
