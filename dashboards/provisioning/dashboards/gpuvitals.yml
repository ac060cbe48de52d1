apiVersion: 1
providers:
  - name: gpuvitals
    folder: gpuvitals
    type: file
    options:
      path: /var/lib/grafana/dashboards/gpuvitals
