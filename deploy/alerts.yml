# Sample Prometheus rules. The workers' job may have any name, and each job counts as one deployment.
# Tune the thresholds to your traffic. If you run only `sortal serve`, remove SortalNoWorker.
groups:
  - name: sortal
    rules:
      - alert: SortalNoWorker
        expr: absent(sortal_ready{command!="serve"}) or max by (job) (sortal_ready{command!="serve"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready. /readyz and `sortal doctor` name the cause.
      - alert: SortalNoServer
        expr: max by (job) (sortal_ready{command="serve"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No `sortal serve` process is ready. /readyz names the cause.
      - alert: SortalWorkerNotReady
        expr: sortal_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is retrying. Its /readyz names the cause."
      # `sortal serve` counts documents too. The next two rules exclude it, or it would hide the workers' problems.
      - alert: SortalFallingBehind
        expr: >
          sum by (job) (sortal_consumer_lag) > 1000 + 300 * sum by (job) (
            rate(sortal_documents_total[5m]) unless on (job, instance) sortal_ready{command="serve"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The backlog is over five minutes of work. Add workers or cores.
      - alert: SortalDeadLetters
        expr: >
          sum by (job) (
            rate(sortal_documents_total{outcome="dead_letter"}[10m])
            unless on (job, instance) sortal_ready{command="serve"}
          ) > 0.01 * sum by (job) (
            rate(sortal_documents_total[10m]) unless on (job, instance) sortal_ready{command="serve"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of records are dead letters. See `sortal tail --dead-letters`.
      # Not increase(), which misses a loss that a worker finds as it starts, before its first scrape.
      - alert: SortalRecordsExpired
        expr: sortal_expired_records_total > 0 unless sortal_expired_records_total == sortal_expired_records_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: "Kafka dropped records of {{ $labels.topic }} unread. Add workers or retention, and resend them."
      - alert: SortalTopicReset
        expr: sortal_partition_resets_total > 0 unless sortal_partition_resets_total == sortal_partition_resets_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} was made again or cut short. It is read from its start; what was unread is lost."
      - alert: SortalVersionRefused
        expr: increase(sortal_model_swaps_total{outcome="refused"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not load the champion, and serves an older version."
      - alert: SortalVersionsDiffer
        expr: count by (job) (count by (job, version) (sortal_model_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Workers serve different versions.
      - alert: SortalRetrainingStale
        expr: time() - max by (job) (sortal_last_training_success_timestamp_seconds) > 2 * 86400
        labels: {severity: warning}
        annotations:
          summary: No retraining run has ended well for two days.
      - alert: SortalRetrainingFailed
        expr: max by (job) (increase(sortal_training_runs_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A retraining run failed. See its log.
      - alert: SortalGateKeepsRefusing
        expr: max by (job) (sortal_training_refusals_in_a_row) >= 3
        labels: {severity: warning}
        annotations:
          summary: Three runs in a row were refused or undecided. See `sortal models list` and `sortal examples list`.
      # Up to 5% of ordinary traffic looks unfamiliar.
      - alert: SortalNewTopics
        expr: >
          sum by (job) (rate(sortal_unfamiliar_total[1h]))
          > 0.07 * sum by (job) (rate(sortal_documents_total{outcome="result"}[1h]))
          and sum by (job) (increase(sortal_unfamiliar_total[1h])) >= 20
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Many documents are unlike every example. See `sortal labels suggest`.
      - alert: SortalDrift
        expr: >
          avg by (job) (sortal_label_drift) > 0.25
          or avg by (job) (sortal_confidence_drift) < -0.1
          or avg by (job) (sortal_unknown_words_drift) > 0.1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Traffic is unlike the training data. Review a sample, and send corrections.
