# Scrapes the workers of compose.yaml. Give each deployment a job whose name starts with "fetchline".
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fetchline
    static_configs:
      - targets: ["worker-1:8642", "worker-2:8642"]
