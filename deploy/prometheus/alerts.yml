# Give each cluster one scrape job for its nodes and proxies, with a name that begins with "slotwise".
# After a change, run: promtool test rules tests/deploy/alert_cases.yml
groups:
  - name: slotwise
    rules:
      - alert: SlotwiseProcessDown
        expr: up{job=~"slotwise.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SlotwiseNotReady
        expr: slotwise_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /ready page says why."

      - alert: SlotwiseShardDown
        expr: min by (job) (slotwise_cluster_slots_served) < 16384
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value }} of 16384 slots are served."

      - alert: SlotwiseReplicaOutOfSync
        expr: max by (job) (slotwise_cluster_replicas_out_of_sync) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas that could not take over: {{ $value }}."

      - alert: SlotwiseLogUnwritable
        expr: slotwise_log_write_ok == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its log. Its disk may be full."

      - alert: SlotwiseRepeatedFailovers
        expr: changes(slotwise_shard_term[10m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The shard of {{ $labels.instance }} keeps failing over."

      - alert: SlotwiseSlowCommits
        expr: histogram_quantile(0.99, rate(slotwise_commit_duration_seconds_bucket[5m])) > 0.262144
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes on {{ $labels.instance }} wait long for a disk or a replica."

      # Only proxies have the second metric. A node's CLUSTERDOWN may be one that a proxy has hidden.
      - alert: SlotwiseProxyErrors
        expr: |
          increase(slotwise_errors_total{code=~"CLUSTERDOWN|UNKNOWN"}[5m]) > 0
          and on (job, instance) slotwise_proxy_held_requests
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.instance }} have got {{ $labels.code }} errors."
