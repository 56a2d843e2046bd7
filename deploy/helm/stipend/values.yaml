# Required: an image that you have built from deploy/Dockerfile and pushed, with its tag.
image: ""
imagePullSecrets: []

global:
  # A Secret of yours, with STIPEND_ADMIN_KEY, STIPEND_METRICS_KEY and NATS_PASSWORD (letters and digits), and
  # the secrets of webhooks and tools. Every pod has all of it in its environment.
  secretName: stipend

# A Secret of yours with the providers' keys, which only controllers get. Without it, the models are simulated.
providersSecretName: stipend-providers

# Each group is a StatefulSet. Together they must have every service. A group may have resources of its own.
groups:
  controller: {services: [controller], replicas: 2}
  executor: {services: [executor, planner, judge, memory], replicas: 2}
  edge: {services: [telemetry, bridge, a2a], replicas: 2}

resources:
  requests: {cpu: 250m, memory: 256Mi}

# Each pod's query stores. They can be built again from the journal, but that takes time.
storage:
  size: 5Gi
  className: ""

# The configuration folder: each file's text, so that an amount keeps its digits. A change restarts the pods in turn.
config:
  runtime.yaml: |
    lanes: {ledger: 2, run: 2}

# More variables, such as OTEL_EXPORTER_OTLP_ENDPOINT, and more flags for `stipend serve`.
env: {}
args: []

# Longer than drain in runtime.yaml, so that calls in flight are settled.
terminationGracePeriodSeconds: 60

# These need the Prometheus Operator.
monitoring:
  podMonitor: false
  # Give it with --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # Those by which your Prometheus selects them.
  labels: {}

# The official chart's values. For a NATS of your own, turn it off and put STIPEND_NATS in the Secret.
nats:
  enabled: true
  natsBox: {enabled: false}
  config:
    merge:
      authorization: {user: stipend, password: << $PASSWORD >>}
    jetstream:
      enabled: true
      fileStore:
        pvc: {size: 20Gi}
      # By default a write is acknowledged up to two minutes before it is on disk, and a lost hold is overspend.
      merge: {sync_interval: always}
    cluster:
      enabled: true
      replicas: 3
      # The chart's own route credentials would be written into a ConfigMap.
      merge:
        authorization: {user: route, password: << $PASSWORD >>}
        routes: << $ROUTES >>
  container:
    # Variables are set in the order of their names. NATS parses a value as configuration, so the last two hold their own quotes.
    env:
      NATS_PASSWORD:
        valueFrom:
          secretKeyRef:
            name: {$tplYaml: "{{ .Values.global.secretName | quote }}"}
            key: NATS_PASSWORD
      PASSWORD: '"$(NATS_PASSWORD)"'
      ROUTES:
        $tplYaml: |
          {{- $name := include "nats.fullname" $ }}
          '[{{ range until (int .Values.config.cluster.replicas) }}"nats://route:$(NATS_PASSWORD)@{{ $name }}-{{ . }}.{{ $name }}-headless:6222", {{ end }}]'
  podTemplate:
    topologySpreadConstraints:
      kubernetes.io/hostname: {maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
