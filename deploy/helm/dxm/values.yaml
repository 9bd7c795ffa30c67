image:
  # Build deploy/Dockerfile and push it where your nodes can pull from.
  repository: localhost/dxm
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# For every pod, written as in a pod spec. A bucket's AWS_*, GOOGLE_* or AZURE_* settings belong in
# a Secret:
#   envFrom: [{secretRef: {name: s3}}]
env: []
envFrom: []
# For credentials that are files, such as a key or a projected token. The scheduler, the workers,
# the Job and the server mount them.
#   extraVolumes: [{name: key, secret: {secretName: gcs}}]
#   extraVolumeMounts: [{name: key, mountPath: /etc/gcs, readOnly: true}]
extraVolumes: []
extraVolumeMounts: []

# For every pod. The scheduler, the workers, the Job and the server may add their own, which win.
# The chart finds its pods by app.kubernetes.io/name, instance and component, so those are refused.
#   podLabels: {azure.workload.identity/use: "true"}
podLabels: {}
podAnnotations: {}

# An existing ServiceAccount for the scheduler, the workers, the Job and the server, such as one
# that is bound to a cloud role for the bucket. Each may name its own. Empty means the namespace's
# default. The token for the Kubernetes API is not mounted either way.
serviceAccountName: ""

# The alternative to a bucket: a volume that every pod mounts at one path.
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
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 2
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  # A worker runs a thread for each whole CPU of its limit (or else its request), and at least one.
  # Dask's memory limit follows in the same way. Threads share one copy of the model.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 4Gi}
  # Workers may run on spot nodes. Losing the scheduler or the Job costs more: all tasks under way.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  terminationGracePeriodSeconds: 30

job:
  # The arguments of one dxm command. Empty means no Job. Each retry and each upgrade runs the
  # command again, which resumes it; with --overwrite, a finished output is made afresh.
  #   args: [run, s3://bucket/wiki.zarr, -o, s3://bucket/runs/srsm, --method, srsm]
  args: []
  # Retries after a failure. An eviction of the Job's pod, the scheduler or a worker doesn't count.
  backoffLimit: 4
  # How long the command waits while there is no scheduler or no worker, as when nodes are added.
  workerTimeoutSeconds: 900
  # Remove the workers when the Job has succeeded or failed. The next upgrade brings them back.
  releaseWorkers: false
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# `dxm serve`: a search page and an HTTP API.
server:
  # An index or a run, in a bucket or on the shared volume. Empty means no server. Its pods restart
  # until the store is complete, so the Job may be what writes it.
  index: ""
  # A Secret whose key `token` holds what visitors must give. It is required, unless noToken is true.
  #   kubectl create secret generic dxm-token --from-literal=token="$(openssl rand -hex 24)"
  tokenSecret: ""
  # Show the collection to everyone who can reach the Service.
  noToken: false
  # Further arguments of dxm serve. With noToken, name an Ingress's host: [--allow-host, NAME].
  args: []
  # Each pod loads the index and its models for itself.
  replicas: 1
  # Typed and uploaded queries need the Dockerfile's target `encoders`. Empty means image.tag.
  imageTag: ""
  # It only reads, so an account that may not write to the bucket is enough.
  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  # One search uses as many threads as a worker with these resources would run.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

tls:
  # A Secret with ca.crt, tls.crt and tls.key. Empty makes one, which upgrades keep. Set it if your
  # tool renders charts without reaching the cluster, as Argo CD does.
  existingSecret: ""

networkPolicy:
  # Only this release's pods may connect to its Dask pods. kubectl port-forward is not affected.
  enabled: true
  # Peers, as in a NetworkPolicy's `from`, that may reach the dashboards and /metrics. Those are
  # plain HTTP without a login.
  monitoringFrom: []
  # Peers that may reach the server's page, API and /metrics, such as an ingress controller. With a
  # token, empty means all. With noToken, empty means none.
  searchFrom: []

metrics:
  # Add the prometheus.io annotations to the scheduler, the workers and the server.
  annotations: true
