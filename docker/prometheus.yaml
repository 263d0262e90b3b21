scrape_configs:
  - job_name: hearth
    scrape_interval: 5s
    static_configs:
      - targets: ["hearth:8000"]
