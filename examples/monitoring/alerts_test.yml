# Run by: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ferrule_task_state{connector="failed", task="0", state="FAILED"}', values: 1+0x10}
      - {series: 'ferrule_task_has_error{connector="failed", task="0"}', values: 1+0x10}
      - {series: 'ferrule_task_state{connector="stuck", task="0", state="RUNNING"}', values: 1+0x10}
      - {series: 'ferrule_task_has_error{connector="stuck", task="0"}', values: 1+0x10}
      - {series: 'ferrule_task_state{connector="well", task="0", state="RUNNING"}', values: 1+0x10}
      - {series: 'ferrule_task_has_error{connector="well", task="0"}', values: 0+0x10}
    alert_rule_test:
      - alertname: FerruleTaskNotRunning
        eval_time: 6m
        exp_alerts:
          - exp_labels: {connector: failed, task: "0", severity: critical}
            exp_annotations: {summary: Task 0 of failed does not run.}
      - alertname: FerruleTaskHeldUp
        eval_time: 6m
        exp_alerts:
          - exp_labels: {connector: stuck, task: "0", severity: warning}
            exp_annotations: {summary: An error holds up task 0 of stuck.}
