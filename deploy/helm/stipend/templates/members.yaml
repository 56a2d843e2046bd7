{{- range $name, $group := .Values.groups }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "stipend.selector" $) $name }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $.Release.Name }}-members
  replicas: {{ $group.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ toJson $.Values.config | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      # Or a Service named stipend-nats would set variables that begin with STIPEND_NATS.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: stipend
          image: {{ required "set image to one that you have built from deploy/Dockerfile" $.Values.image | quote }}
          args: {{ concat (list "serve") $group.services (list "--listen" ":8113" "--cluster-listen" ":8114" "--advertise" "$(POD_IP)" "--log-json") $.Values.args | toJson }}
          envFrom:
            - secretRef: {name: {{ $.Values.global.secretName | quote }}}
            {{- if or (has "controller" $group.services) (has "all" $group.services) }}
            - secretRef: {name: {{ $.Values.providersSecretName | quote }}, optional: true}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if $.Values.nats.enabled }}
            - {name: STIPEND_NATS, value: {{ include "stipend.nats" $ | quote }}}
            {{- end }}
            {{- range $variable, $value := $.Values.env }}
            - {name: {{ $variable | quote }}, value: {{ $value | quote }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8113}
            - {name: members, containerPort: 8114}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2, timeoutSeconds: 2}
          # The Service goes on sending requests for a moment after a pod is told to stop.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          resources: {{ toJson ($group.resources | default $.Values.resources) }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/stipend, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ $.Release.Name }}-config}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ $.Values.storage.size | quote }}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
