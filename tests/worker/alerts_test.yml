rule_files: [../../deploy/alerts.yml]
tests:
  - name: a stalled worker, which finishes nothing while its lag grows
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="kubernetes-pods"}', values: 1x30 0x30}
      - {series: 'sortal_documents_total{job="kubernetes-pods", outcome="result"}', values: 0+6000x30 180000x30}
      - {series: 'sortal_consumer_lag{job="kubernetes-pods", partition="0"}', values: 100x30 100+6000x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 29m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="SortalNoWorker"}', value: 1}
          - {labels: '{alertname="SortalWorkerNotReady"}', value: 1}
          - {labels: '{alertname="SortalFallingBehind"}', value: 1}
  - name: losses that a worker finds before its first scrape, and later
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="any"}', values: 1x200}
      - {series: 'sortal_expired_records_total{job="any", topic="t"}', values: 10x200}
      - {series: 'sortal_partition_resets_total{job="any", topic="t"}', values: 0x100 1x100}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 2m
        exp_samples: [{labels: '{alertname="SortalRecordsExpired"}', value: 1}]
      - {expr: ALERTS, eval_time: 90m, exp_samples: []}
      - expr: count by (alertname) (ALERTS)
        eval_time: 110m
        exp_samples: [{labels: '{alertname="SortalTopicReset"}', value: 1}]
  - name: a new topic, after the usual few unfamiliar documents
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="any"}', values: 1x240}
      - {series: 'sortal_documents_total{job="any", outcome="result"}', values: 0+100x240}
      - {series: 'sortal_unfamiliar_total{job="any"}', values: 0+5x120 609+9x119}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 119m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples: [{labels: '{alertname="SortalNewTopics"}', value: 1}]
  - name: the last worker disappears while a server is scraped in the same job
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="any", instance="w", command="worker"}', values: 1x10 stale}
      - {series: 'sortal_ready{job="any", instance="s", command="serve"}', values: 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: [{labels: '{alertname="SortalNoWorker"}', value: 1}]
  - name: the workers are not ready while a server is, and then the reverse
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="any", instance="w", command="worker"}', values: 0x9 1x10}
      - {series: 'sortal_ready{job="any", instance="s", command="serve"}', values: 1x9 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="SortalNoWorker"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="SortalNoServer"}', value: 1}]
  - name: a busy server hides neither the backlog nor the dead letters of a worker
    interval: 1m
    input_series:
      - {series: 'sortal_ready{job="any", instance="w", command="worker"}', values: 1x30}
      - {series: 'sortal_ready{job="any", instance="s", command="serve"}', values: 1x30}
      - {series: 'sortal_consumer_lag{job="any", instance="w", partition="0"}', values: 50000x30}
      - {series: 'sortal_documents_total{job="any", instance="w", outcome="result"}', values: 0+90x30}
      - {series: 'sortal_documents_total{job="any", instance="w", outcome="dead_letter"}', values: 0+10x30}
      - {series: 'sortal_documents_total{job="any", instance="s", outcome="result"}', values: 0+60000x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SortalFallingBehind"}', value: 1}
          - {labels: '{alertname="SortalDeadLetters"}', value: 1}
