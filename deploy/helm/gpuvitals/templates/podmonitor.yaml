{{- with .Values.podMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuvitals.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpuvitals.labels" (list $ .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuvitals.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ .scheme }}
      interval: {{ .interval }}
      honorLabels: true
      {{- range $key := list "tlsConfig" "basicAuth" "metricRelabelings" }}
      {{- with get $.Values.podMonitor $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: gpuvitals}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        # The exporter's own would fill in wherever a series has none, and pass for a task's.
        - {action: labeldrop, regex: namespace|pod|container|endpoint}
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
