apiVersion: 1
datasources:
  - name: Prometheus
    uid: gpuvitals-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL # from Grafana's environment
    isDefault: true
    jsonData:
      timeInterval: 15s # the scrape interval
      prometheusType: Prometheus
      prometheusVersion: 2.42.0 # from 2.24 on, Grafana fills variables with a cheaper request
