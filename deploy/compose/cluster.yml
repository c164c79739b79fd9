# On top of docker-compose.yml: watch a real cluster. Another project name gives it volumes of its own,
# so that the demo's hours never reach a bill.
name: slotstream

x-no-demo-passwords:
  - ${SLOTSTREAM_HTTP_TOKEN:?choose a token for the page and the API}
  - ${SLOTSTREAM_CLICKHOUSE_PASSWORD:?choose a password for ClickHouse}
  - ${GRAFANA_CLICKHOUSE_PASSWORD:?choose the password with which Grafana reads ClickHouse}
  - ${GRAFANA_ADMIN_PASSWORD:?choose a password for Grafana's admin}

x-configured: &configured
  environment:
    SLOTSTREAM_CLUSTER: ${SLOTSTREAM_CLUSTER:-default}
    SLOTSTREAM_CONFIG: /etc/slotstream/config.yaml
  configs:
    - {source: slotstream, target: /etc/slotstream/config.yaml}

services:
  source:
    <<: *configured
    command: [run, --role, connector, --kubeconfig, /run/secrets/kubeconfig, --mode, "${SLOTSTREAM_MODE:-observe}"]
    # A kubeconfig can be read by its owner alone.
    user: ${KUBECONFIG_OWNER:-1000}
    secrets: [kubeconfig]
    restart: unless-stopped
    healthcheck: !override
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8470/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s
  worker: *configured
  sink: *configured

configs:
  slotstream:
    file: ${SLOTSTREAM_CONFIG:-./deploy/compose/config.yaml}

secrets:
  kubeconfig:
    file: ${KUBECONFIG:?name one kubeconfig file that holds its certificates and token}
