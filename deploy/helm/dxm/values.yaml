image:
  # Build deploy/Dockerfile and push it where your nodes can pull from.
  repository: localhost/dxm
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For every pod, written as in a pod spec. S3 settings belong in a Secret:
#   envFrom: [{secretRef: {name: s3}}]
env: []
envFrom: []

# An existing ServiceAccount for the scheduler, the workers and the Job, such as one that is bound
# to a cloud role for the bucket. Each of the three may name its own. Empty means the namespace's
# default. The token for the Kubernetes API is not mounted either way.
serviceAccountName: ""

# The alternative to S3: a volume that every pod mounts at one path.
sharedVolume:
  # The name of a ReadWriteMany PersistentVolumeClaim. Empty means none.
  claimName: ""
  mountPath: /data

# The pods pass the restricted Pod Security level with any ids but 0.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch

scheduler:
  serviceAccountName: ""
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 2
  serviceAccountName: ""
  # A worker runs a thread for each whole CPU of its limit (or else its request), and at least one.
  # Dask's memory limit follows in the same way. Threads share one copy of the model.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 4Gi}
  # Workers may run on spot nodes. Keep the scheduler and the Job off them.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  terminationGracePeriodSeconds: 30

job:
  # The arguments of one dxm command. Empty means no Job. Each retry and each upgrade runs the
  # command again, which resumes it; with --overwrite, a finished output is made afresh.
  #   args: [run, s3://bucket/wiki.zarr, -o, s3://bucket/runs/srsm, --method, srsm]
  args: []
  # Retries after a failure. Evictions don't count.
  backoffLimit: 4
  # How long the command waits while there is no worker, as when nodes are being added.
  workerTimeoutSeconds: 900
  # Remove the workers when the Job has succeeded or failed. The next upgrade brings them back.
  releaseWorkers: false
  serviceAccountName: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

tls:
  # A Secret with ca.crt, tls.crt and tls.key. Empty makes one, which upgrades keep. Set it if your
  # tool renders charts without reaching the cluster, as Argo CD does.
  existingSecret: ""

networkPolicy:
  # Only this release's pods may connect to its pods. kubectl port-forward is not affected.
  enabled: true
  # Peers, as in a NetworkPolicy's `from`, that may reach the dashboards and /metrics. Those are
  # plain HTTP without a login.
  monitoringFrom: []

metrics:
  # Add the prometheus.io annotations to the scheduler and the workers.
  annotations: true
