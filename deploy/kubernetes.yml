# Workers, nightly retraining, and scaling on lag (which needs KEDA and a Prometheus that scrapes the workers).
# Build and push the two images, then make the secret:
#   docker build --tag my-registry/sortal:0.5.0 .
#   docker build --tag my-registry/sortal-worker:0.5.0 --target worker .
#   kubectl create secret generic sortal --from-file=sasl_password --from-file=credentials
# `credentials` is an AWS credentials file for the model store.
apiVersion: v1
kind: ConfigMap
metadata: {name: sortal}
data:
  SORTAL_MODELS: s3://my-bucket/sortal
  SORTAL_BROKERS: kafka:9093
  SORTAL_SASL_MECHANISM: SCRAM-SHA-512
  SORTAL_SASL_USERNAME: sortal
  SORTAL_SASL_PASSWORD_FILE: /secrets/sasl_password
  SORTAL_REDIS: redis://redis:6379
  AWS_SHARED_CREDENTIALS_FILE: /secrets/credentials
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sortal-worker}
spec:
  selector: {matchLabels: {app: sortal}}
  template:
    metadata:
      labels: {app: sortal}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 35 # drain_seconds, and time to leave the group
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker # a catalogue recipe or Stanza needs the whole image
          image: my-registry/sortal-worker:0.5.0
          args: [worker, --http, "0.0.0.0:9464"]
          envFrom: [{configMapRef: {name: sortal}}]
          ports: [{name: http, containerPort: 9464}]
          startupProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /livez, port: http}, timeoutSeconds: 3}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 3}
          resources: # one compute process for each CPU of the limit; twice as many during a swap
            requests: {cpu: "2", memory: 768Mi}
            limits: {cpu: "2", memory: 1536Mi}
          volumeMounts: [{name: secrets, mountPath: /secrets, readOnly: true}]
      volumes: [{name: secrets, secret: {secretName: sortal}}]
---
# For the Prometheus Operator, which ignores the annotations above. Without the operator, leave this out.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: sortal}
spec:
  selector: {matchLabels: {app: sortal}}
  jobLabel: app
  podMetricsEndpoints: [{port: http}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: sortal-retrain}
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true}
          containers:
            - name: retrain
              image: my-registry/sortal:0.5.0
              args: [retrain]
              envFrom: [{configMapRef: {name: sortal}}]
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 4Gi}
              volumeMounts: [{name: secrets, mountPath: /secrets, readOnly: true}]
          volumes: [{name: secrets, secret: {secretName: sortal}}]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: sortal-worker}
spec:
  scaleTargetRef: {name: sortal-worker}
  minReplicaCount: 1 # workers report the lag, so one must run
  maxReplicaCount: 6 # more than the partitions would be idle
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus:9090
        query: sum(max by (topic, partition) (sortal_consumer_lag))
        threshold: "20000" # records of backlog for each worker
