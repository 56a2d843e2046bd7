# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a busy cluster that is well raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="stipend"}', values: 1x1560}
      - {series: 'stipend_holds{state="open"}', values: 5x1560}
      - {series: 'stipend_spent_total{tenant="acme"}', values: 0+1x1560}
      - {series: 'stipend_overruns_total{tenant="acme"}', values: 2x1560}
      - {series: 'stipend_projection_lag{projection="spend"}', values: _x1550 40 90 10 70 30 80 20 60 50 45 70}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 26h, exp_samples: []}

  - name: lasting trouble fires
    interval: 1m
    input_series:
      - {series: 'stipend_spent_total{tenant="acme"}', values: 0+1x90 200+100x30}
      - {series: 'stipend_requests_shed_total{cause="overload"}', values: 0+5x120}
      - {series: 'stipend_requests_shed_total{cause="disk"}', values: _x119 1 1}
      - {series: 'stipend_projection_lag{projection="spans"}', values: 0+50x120}
      - {series: 'stipend_projection_lag{projection="spend"}', values: 7x120}
      - {series: 'stipend_journal_commit_duration_seconds_bucket{le="0.1"}', values: 0+90x120}
      - {series: 'stipend_journal_commit_duration_seconds_bucket{le="1"}', values: 0+100x120}
      - {series: 'stipend_journal_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x120}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="StipendDown"}', value: 1}
          - {labels: '{alertname="StipendNoTelemetry"}', value: 1}
          - {labels: '{alertname="StipendSpendSurge"}', value: 1}
          - {labels: '{alertname="StipendDiskFull"}', value: 1}
          - {labels: '{alertname="StipendOverloaded"}', value: 1}
          - {labels: '{alertname="StipendSlowCommits"}', value: 1}
          - {labels: '{alertname="StipendProjectionStalled"}', value: 2}
