# Grafana fills in these variables from its environment. All must be set: see docs/grafana.md.
apiVersion: 1
datasources:
  - name: slotstream
    uid: slotstream
    type: grafana-clickhouse-datasource
    jsonData:
      host: $CLICKHOUSE_HOST
      port: $CLICKHOUSE_PORT
      protocol: http
      secure: $CLICKHOUSE_SECURE
      defaultDatabase: $CLICKHOUSE_DATABASE
      username: $CLICKHOUSE_USER
    secureJsonData:
      password: $CLICKHOUSE_PASSWORD
