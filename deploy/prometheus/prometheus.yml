# A Prometheus beside gpuvitals and Alertmanager on one machine. Add a target for each further one.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: gpuvitals
    static_configs:
      - targets: ["127.0.0.1:9847"]
