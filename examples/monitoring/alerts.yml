# Alert rules for Prometheus. They expect the workers' scrape job to be named ferrule.
groups:
  - name: ferrule
    rules:
      - alert: FerruleWorkerDown
        expr: up{job="ferrule"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.instance }} does not answer.
      - alert: FerruleWorkerUnhealthy
        expr: ferrule_worker_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.instance }} is unhealthy. Its /health says why.
      - alert: FerruleConnectorFailed
        expr: ferrule_connector_state{state="FAILED"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The connector {{ $labels.connector }} has failed.
      - alert: FerruleTaskNotRunning
        expr: max by (connector, task) (ferrule_task_state{state=~"FAILED|RESTARTING|UNASSIGNED"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Task {{ $labels.task }} of {{ $labels.connector }} does not run.
      - alert: FerruleTaskHeldUp
        expr: ferrule_task_has_error == 1 and ignoring (state) ferrule_task_state{state="RUNNING"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An error holds up task {{ $labels.task }} of {{ $labels.connector }}.
      - alert: FerruleTaskBehind
        expr: ferrule_task_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Task {{ $labels.task }} of {{ $labels.connector }} is over five minutes behind.
      - alert: FerruleBadRecords
        expr: sum by (connector) (increase(ferrule_task_bad_records_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The connector {{ $labels.connector }} has met bad records.
      - alert: FerruleClusterUnstable
        expr: increase(ferrule_cluster_rebalances_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: Workers keep joining and leaving the cluster of {{ $labels.instance }}.
      - alert: FerruleCopyDiffers
        expr: ferrule_verification_differences > 0
        labels: {severity: critical}
        annotations:
          summary: The last verification of {{ $labels.connector }} found differences.
      - alert: FerruleVerificationOverdue
        expr: time() - ferrule_verification_finished_timestamp_seconds > 3 * 86400
        labels: {severity: info}
        annotations:
          summary: No verification of {{ $labels.connector }} has finished for three days.
      - alert: FerruleSlotRetainsWal
        expr: ferrule_task_plugin_gauge{name="retained_wal_bytes"} > 10e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slot of {{ $labels.connector }} keeps over 10 GB of WAL on its server.
