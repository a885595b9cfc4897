# Run with `promtool test rules alerts.test.yml`. In each case, the table or instance `bad` is the one to blame.
rule_files: [alerts.yml]
tests:
  - name: GamayDown
    interval: 1m
    input_series:
      - {series: 'up{job="gamay", instance="bad"}', values: 1 0x9}
      - {series: 'up{job="other", instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: GamayDown, eval_time: 2m, exp_alerts: []}
      - alertname: GamayDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: gamay, instance: bad}
            exp_annotations:
              summary: "bad cannot be scraped."
  - name: GamayTableUnhealthy
    interval: 1m
    input_series:
      - {series: 'gamay_table_errors{table="bad"}', values: 1x10}
      - {series: 'gamay_table_errors{table="healed"}', values: 1x3 0x6}
    alert_rule_test:
      - {alertname: GamayTableUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: GamayTableUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, table: bad}
            exp_annotations:
              summary: "bad has an error, which `gamay table status` shows."
  - name: GamayPartitionStopped
    interval: 1m
    input_series:
      - {series: 'gamay_table_stopped_partitions{table="bad"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: GamayPartitionStopped, eval_time: 1m, exp_alerts: []}
      - alertname: GamayPartitionStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, table: bad}
            exp_annotations:
              summary: "bad has a partition that waits for `gamay table resume`."
  - name: GamayTableRestarting
    interval: 1m
    input_series:
      - {series: 'gamay_restarts_total{table="bad"}', values: 0+1x10}
      - {series: 'gamay_restarts_total{table="once"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: GamayTableRestarting, eval_time: 1m, exp_alerts: []}
      - alertname: GamayTableRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, table: bad}
            exp_annotations:
              summary: "bad keeps failing; the log has the cause."
  - name: GamayLagHigh
    interval: 1m
    input_series:
      - {series: 'gamay_table_lag_seconds{table="bad"}', values: 600x15}
      - {series: 'gamay_table_paused{table="bad"}', values: 0x15}
      - {series: 'gamay_table_lag_seconds{table="paused"}', values: 600x15}
      - {series: 'gamay_table_paused{table="paused"}', values: 1x15}
    alert_rule_test:
      - {alertname: GamayLagHigh, eval_time: 9m, exp_alerts: []}
      - alertname: GamayLagHigh
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, table: bad}
            exp_annotations:
              summary: "bad is over 5 minutes behind its stream."
  - name: GamayRejectsHigh
    interval: 1m
    input_series:
      - {series: 'gamay_rejected_records_total{table="bad"}', values: 0+5x20}
      - {series: 'gamay_ingested_rows_total{table="bad"}', values: 0x20}
      - {series: 'gamay_rejected_records_total{table="few"}', values: 0+5x20}
      - {series: 'gamay_ingested_rows_total{table="few"}', values: 0+1000x20}
      - {series: 'gamay_rejected_records_total{table="idle"}', values: 0x20}
      - {series: 'gamay_ingested_rows_total{table="idle"}', values: 0x20}
    alert_rule_test:
      - {alertname: GamayRejectsHigh, eval_time: 9m, exp_alerts: []}
      - alertname: GamayRejectsHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, table: bad}
            exp_annotations:
              summary: "bad rejects over 1 record for each 100 rows; system.rejects has the reasons."
  - name: GamayMemoryNearlyFull
    interval: 1m
    input_series:
      - {series: 'gamay_memory_used_bytes{instance="bad", pool="tables"}', values: 85x20}
      - {series: 'gamay_memory_limit_bytes{instance="bad", pool="tables"}', values: 100x20}
      - {series: 'gamay_memory_used_bytes{instance="bad", pool="queries"}', values: 60x20}
      - {series: 'gamay_memory_limit_bytes{instance="bad", pool="queries"}', values: 60x20}
    alert_rule_test:
      - {alertname: GamayMemoryNearlyFull, eval_time: 14m, exp_alerts: []}
      - alertname: GamayMemoryNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, pool: tables}
            exp_annotations:
              summary: "Tables on bad will soon stop for lack of memory; raise --memory."
  - name: GamayQueriesSlow
    interval: 1m
    input_series:
      - {series: 'gamay_query_duration_seconds_bucket{instance="bad", le="4.096"}', values: 0+90x20}
      - {series: 'gamay_query_duration_seconds_bucket{instance="bad", le="8.192"}', values: 0+100x20}
      - {series: 'gamay_query_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: GamayQueriesSlow, eval_time: 14m, exp_alerts: []}
      - alertname: GamayQueriesSlow
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "1 query in 100 on bad takes over 5 seconds; see system.queries."
