image:
  # Required. Build it with deploy/Dockerfile, and push it where the cluster can pull it.
  repository: ""
  tag: ""  # The chart's appVersion, unless given.
  pullPolicy: IfNotPresent
imagePullSecrets: []

workers:
  # Required, unless jobs.pull is set. The Service that selects the model server's pods.
  service: ""
  namespace: ""  # The release's, unless given.
  scheme: http  # Or https, grpc or grpcs.
  # The pods' own ports, not the Service's. Set grpcPort to null if there is no second port.
  port: 8000
  grpcPort: 8001

# Of snakeline itself. More than one needs `state`.
replicas: 1

# The Valkey or Redis server through which replicas share slots and jobs. The chart brings none.
state:
  # redis://[USER:PASSWORD@]HOST[:PORT][/DB], or rediss://… for TLS. It is kept in a Secret.
  url: ""
  # Or a Secret of your own, with the key "url".
  existingSecret: ""
  # Dispatchers share only with those of the same group. NAMESPACE.RELEASE, unless given.
  group: ""
  # For rediss://, a Secret with either or both of the keys that are named below.
  tlsSecret: ""
  caKey: ca.crt  # The certificates to trust. Make it "" to trust the system's.
  certKey: ""  # One PEM with the client's certificate and key, for a store that asks for one.

jobs:
  # Takes jobs under /jobs/default/. With `state` they are kept in that store. Otherwise they are on
  # a volume, and the old pod ends before a new one starts, so an upgrade is a short outage.
  enabled: false
  # The workers are RunPod handlers, which ask for jobs. This implies `enabled`.
  pull: false
  # A Secret with the key "token", for those workers. Else one is made, and shown in the log.
  pullTokenSecret: ""
  # The volume must be a block device or a local disk: SQLite is not safe on NFS.
  size: 10Gi
  storageClass: ""
  # Where the driver lacks this mode, use ReadWriteOnce.
  accessMode: ReadWriteOncePod
  existingClaim: ""

autoscaling:
  # The workers' Deployment, in workers.namespace. snakeline then sets its replicas.
  deployment: ""
  minWorkers: 1
  maxWorkers: 4

# More of snakeline's flags, such as ["--split-grpc-streams", "--queue-timeout=1m"].
extraArgs: []
# More variables, such as SNAKELINE_API_KEY from a Secret.
extraEnv: []
# For the files behind --tls-cert and --worker-ca.
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  # Both lead to snakeline's one port, so that clients keep the ports that they use now.
  httpPort: 8000
  grpcPort: 8001

# On shutdown the pod first serves on while the cluster stops sending to it, and then drains.
# Its grace period is the sum of these, and five seconds.
preStopSeconds: 5
drainSeconds: 60

# A Secret with the key "token", for the admin port. One is made unless this is given.
adminTokenSecret: ""

# Made only where the Prometheus Operator is installed.
podMonitor:
  enabled: true
  labels: {}

# The limit on memory must cover --body-memory and --response-memory.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}
# The size of the volume for --body-disk and --response-disk.
spillSize: 9Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
