{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuvitals.name" $ }}-{{ base $path | trimSuffix ".json" | trimPrefix "gpuvitals-" | replace "_" "-" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "gpuvitals.labels" (list $ $.Values.dashboards.labels) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar puts every ConfigMap's files in one folder. */}}
  gpuvitals-{{ base $path | trimPrefix "gpuvitals-" }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
