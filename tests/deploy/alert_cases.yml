# For promtool. Each case lists every alert that fires, so it shows that the others do not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, with one failover and some old errors
    interval: 1m
    input_series:
      - {series: 'up{job="slotwise", instance="n"}', values: 1x20}
      - {series: 'up{job="another", instance="x"}', values: 0x20}
      - {series: 'slotwise_ready{job="slotwise", instance="n"}', values: 1x17 0 0 0}
      - {series: 'slotwise_cluster_slots_served{job="slotwise", instance="n"}', values: 16384x19 10922}
      - {series: 'slotwise_cluster_replicas_out_of_sync{job="slotwise", instance="n"}', values: 0x17 1 1 1}
      - {series: 'slotwise_log_write_ok{job="slotwise", instance="n"}', values: 1x20}
      - {series: 'slotwise_shard_term{job="slotwise", instance="n"}', values: 1x17 2 2 2}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="0.262144"}', values: 0+999x20}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="1.048576"}', values: 0+1000x20}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="+Inf"}', values: 0+1000x20}
      - {series: 'slotwise_errors_total{job="slotwise", instance="n", code="CLUSTERDOWN"}', values: 0+1x20}
      - {series: 'slotwise_errors_total{job="slotwise", instance="p", code="CLUSTERDOWN"}', values: 7x20}
      - {series: 'slotwise_proxy_held_requests{job="slotwise", instance="p"}', values: 0x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="slotwise", instance="m"}', values: 0x20}
      - {series: 'slotwise_ready{job="slotwise", instance="n"}', values: 0x20}
      - {series: 'slotwise_cluster_slots_served{job="slotwise", instance="n"}', values: 10922x20}
      - {series: 'slotwise_cluster_slots_served{job="slotwise", instance="p"}', values: 10922x20}
      - {series: 'slotwise_cluster_replicas_out_of_sync{job="slotwise", instance="n"}', values: 1x20}
      - {series: 'slotwise_log_write_ok{job="slotwise", instance="n"}', values: 0x20}
      - {series: 'slotwise_shard_term{job="slotwise", instance="n"}', values: 1x17 2 3 4}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="0.262144"}', values: 0+980x20}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="1.048576"}', values: 0+1000x20}
      - {series: 'slotwise_commit_duration_seconds_bucket{job="slotwise", instance="n", le="+Inf"}', values: 0+1000x20}
      - {series: 'slotwise_errors_total{job="slotwise", instance="p", code="CLUSTERDOWN"}', values: 7x18 9 9}
      - {series: 'slotwise_errors_total{job="slotwise", instance="p", code="UNKNOWN"}', values: 0x17 1 1 1}
      - {series: 'slotwise_proxy_held_requests{job="slotwise", instance="p"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SlotwiseProcessDown"}', value: 1}
          - {labels: '{alertname="SlotwiseNotReady"}', value: 1}
          - {labels: '{alertname="SlotwiseShardDown"}', value: 1}
          - {labels: '{alertname="SlotwiseReplicaOutOfSync"}', value: 1}
          - {labels: '{alertname="SlotwiseLogUnwritable"}', value: 1}
          - {labels: '{alertname="SlotwiseRepeatedFailovers"}', value: 1}
          - {labels: '{alertname="SlotwiseSlowCommits"}', value: 1}
          - {labels: '{alertname="SlotwiseProxyErrors"}', value: 2}
