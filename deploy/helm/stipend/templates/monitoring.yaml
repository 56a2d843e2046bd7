{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  # This makes job="stipend", which the rules and the dashboard expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "stipend.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: {{ .Values.global.secretName | quote }}, key: STIPEND_METRICS_KEY}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec: {{- . | nindent 2 }}
{{- end }}
