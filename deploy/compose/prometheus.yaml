global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: stipend
    authorization:
      credentials_file: /run/secrets/metrics-key
    # Each replica has its own part of the figures, so each is scraped.
    dns_sd_configs:
      - names: [controller, executor, telemetry, bridge]
        type: A
        port: 8113
