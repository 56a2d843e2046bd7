apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "stipend.selector" . | nindent 4 }}
data:
  {{- range $file, $text := .Values.config }}
  {{- if not (kindIs "string" $text) }}{{ fail (printf "config: give %s as text, after a |" $file) }}{{ end }}
  {{ $file | quote }}: {{ $text | toJson }}
  {{- end }}
