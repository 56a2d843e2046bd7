apiVersion: v2
name: stipend
description: A budget-aware agent runtime, on a three-node NATS cluster
version: 0.1.0
dependencies:
  - name: nats
    version: 2.14.2
    repository: https://nats-io.github.io/k8s/helm/charts/
    condition: nats.enabled
