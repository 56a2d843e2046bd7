{{- define "stipend.selector" -}}
app.kubernetes.io/name: stipend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each NATS node by its own name, so that each one's settings are checked at the start. */}}
{{- define "stipend.nats" -}}
{{- $name := include "nats.fullname" .Subcharts.nats }}
{{- range $i := until (int .Values.nats.config.cluster.replicas) }}
{{- if $i }},{{ end }}nats://stipend:$(NATS_PASSWORD)@{{ $name }}-{{ $i }}.{{ $name }}-headless:4222
{{- end }}
{{- end }}
