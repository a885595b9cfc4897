# A Prometheus configuration for one Gamay node. docs/monitoring.md shows credentials and TLS.
global:
  scrape_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: gamay
    static_configs:
      - targets: ["127.0.0.1:9000"]
