# Prometheus rules, for targets with job="stipend". A counter appears with its first event, which increase() does not
# see, so the rules about rare events also look for a series that is new.
groups:
  - name: stipend-money
    rules:
      - alert: StipendOverrun
        expr: |
          sum by (tenant, model) (
            increase(stipend_overruns_total[15m]) > 0
            or (stipend_overruns_total > 0 unless stipend_overruns_total offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} billed {{ $labels.tenant }} more than was held"
          description: The run is halted, and the model may be suspended for that tenant. Correct its price, then run `stipend models resume`.
      - alert: StipendCapRefusesCalls
        expr: |
          sum(
            increase(stipend_decisions_total{cause="cap", decision="refuse"}[15m]) > 0
            or (stipend_decisions_total{cause="cap", decision="refuse"} unless stipend_decisions_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: An account's cap is refusing calls
          description: "`stipend accounts list` shows which one."
      - alert: StipendUnconfirmedSpend
        expr: sum(stipend_holds_amount{state="unconfirmed"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Calls of unknown outcome count {{ $value }} against ceilings
          description: Compare `stipend unconfirmed list` with the provider's bill, and correct them.
      - alert: StipendSpendSurge
        expr: |
          sum by (tenant) (increase(stipend_spent_total[1h]))
          > (sum by (tenant) (increase(stipend_spent_total[1d] offset 1h)) > 0)
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.tenant }} has spent more in an hour than in the day before it"
          description: Its caps still hold. `stipend spend` shows where the money went.

  - name: stipend-health
    rules:
      - alert: StipendDown
        expr: absent(up{job="stipend"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No Stipend process answers
          description: If they are running, check that Prometheus has STIPEND_METRICS_KEY.
      - alert: StipendMemberDown
        expr: up{job="stipend"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Other replicas of its services have its work, if there are any.
      - alert: StipendNoTelemetry
        expr: absent(stipend_holds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No telemetry service is counting
          description: It is down, or cannot reach NATS. The alerts about money are blind.
      - alert: StipendDiskFull
        expr: |
          increase(stipend_requests_shed_total{cause="disk"}[5m]) > 0
          or (stipend_requests_shed_total{cause="disk"} unless stipend_requests_shed_total offset 5m)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses new work, since its disk is nearly full"
          description: Free some space, or set retention in runtime.yaml. It recovers by itself.
      - alert: StipendOverloaded
        expr: rate(stipend_requests_shed_total{cause="overload"}[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is shedding requests"
          description: Add replicas, or raise overload.max_requests in runtime.yaml.
      - alert: StipendSlowCommits
        expr: histogram_quantile(0.99, sum by (lane, le) (rate(stipend_journal_commit_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits to {{ $labels.lane }} take over 100 ms
          description: Every call waits for two. Look at NATS's disks, and the network between its nodes.
      # Under load there is always some lag. This is lag that only grows, or that never moves.
      - alert: StipendProjectionStalled
        expr: |
          min_over_time(stipend_projection_lag[5m]) > max_over_time(stipend_projection_lag[5m] offset 6m)
          or (stipend_projection_lag > 0 and changes(stipend_projection_lag[10m]) == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.projection }} projection on {{ $labels.instance }} is {{ $value }} commits behind
          description: For spans, look at the collector. For any other, see that process's log and disk.
