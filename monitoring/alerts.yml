# Prometheus alert rules for Gamay. alerts.test.yml shows when each fires.
groups:
  - name: gamay
    rules:
      - alert: GamayDown
        expr: up{job=~".*gamay.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: GamayTableUnhealthy
        expr: gamay_table_errors > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has an error, which `gamay table status` shows."
      - alert: GamayPartitionStopped
        expr: gamay_table_stopped_partitions > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has a partition that waits for `gamay table resume`."
      - alert: GamayTableRestarting
        expr: increase(gamay_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} keeps failing; the log has the cause."
      - alert: GamayLagHigh
        expr: gamay_table_lag_seconds > 300 unless gamay_table_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is over 5 minutes behind its stream."
      - alert: GamayRejectsHigh
        expr: rate(gamay_rejected_records_total[5m]) > 0.01 * rate(gamay_ingested_rows_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} rejects over 1 record for each 100 rows; system.rejects has the reasons."
      - alert: GamayMemoryNearlyFull
        expr: gamay_memory_used_bytes{pool="tables"} / gamay_memory_limit_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tables on {{ $labels.instance }} will soon stop for lack of memory; raise --memory."
      - alert: GamayQueriesSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(gamay_query_duration_seconds_bucket[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "1 query in 100 on {{ $labels.instance }} takes over 5 seconds; see system.queries."
