# Prometheus rules for slotstream processes scraped under the job label `slotstream`.
groups:
  - name: slotstream
    rules:
      - alert: SlotstreamDown
        expr: up{job="slotstream"} == 0 or absent(up{job="slotstream"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A slotstream process cannot be scraped {{ $labels.instance }}"
      - alert: SlotstreamNoConnector
        expr: max by (namespace) (slotstream_connector_term) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Every connector stands by, so nothing is accounted or scheduled"
      - alert: SlotstreamWatchBehind
        expr: time() - slotstream_connector_healthy_timestamp_seconds > 60 and slotstream_connector_term > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The pod watch is behind, and pods that end now may be billed by estimate"
      - alert: SlotstreamEngineBehind
        expr: time() - max by (cluster) (slotstream_stream_time_seconds) > 60
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The engine's view of {{ $labels.cluster }} is over a minute old"
      - alert: SlotstreamLag
        expr: max by (topic) (slotstream_lag_records) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.topic }} are not being consumed fast enough"
      - alert: SlotstreamServiceUnreachable
        expr: sum by (service) (rate(slotstream_retries_total[3m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.service }} keep failing"
      - alert: SlotstreamHistoryBehind
        expr: slotstream_outbox_batches > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Rows are waiting on disk for ClickHouse"
      - alert: SlotstreamFramesLost
        expr: slotstream_lost_frames_total > 0 unless slotstream_lost_frames_total offset 30m == slotstream_lost_frames_total
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted events before a worker read them, so the history has a gap"
      # These counters appear with their first event, which increase() would miss.
      - alert: SlotstreamDeadLetters
        expr: slotstream_dead_letters_total > 0 unless slotstream_dead_letters_total offset 30m == slotstream_dead_letters_total
        labels: {severity: warning}
        annotations:
          summary: "Input of {{ $labels.cluster }} was set aside: see the dead_letters view"
      - alert: SlotstreamBindsRefused
        expr: sum by (namespace) (rate(slotstream_connector_binds_total{result!="bound"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Bindings keep being refused or expiring: see slotstream events"
      - alert: SlotstreamSlowCycles
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(slotstream_cycle_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Scheduling cycles of {{ $labels.cluster }} take seconds"
      - alert: SlotstreamConfigRefused
        expr: slotstream_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The changed configuration file was refused, and a restart may fail on it: see the log"
