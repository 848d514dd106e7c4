# The config that docker-compose.yml runs.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # Where people can read this repository, ending in a slash. Each alert's runbook_url starts with it.
  # external_labels: { docs_base: "https://git.example.com/oncebox/blob/main/" }

rule_files: [alerts.yml]

scrape_configs:
  # One job for each deployment, with a name that starts with `oncebox`.
  - job_name: oncebox
    static_configs:
      - targets: ["oncebox:8686"]
