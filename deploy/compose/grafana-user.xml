<!-- Whoever can use Grafana can send it any query, so its user can only read the history. -->
<clickhouse>
  <profiles>
    <grafana>
      <!-- 2 still lets the plugin set its time limit. -->
      <readonly>2</readonly>
    </grafana>
  </profiles>
  <users>
    <grafana>
      <password from_env="GRAFANA_CLICKHOUSE_PASSWORD"/>
      <networks><ip>::/0</ip></networks>
      <profile>grafana</profile>
      <grants><query>GRANT SELECT ON slotstream.*</query></grants>
    </grafana>
  </users>
</clickhouse>
