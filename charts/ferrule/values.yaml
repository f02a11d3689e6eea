image:
  # Ferrule has no published image. Push the one from 'make image' or the Dockerfile to your registry.
  repository: ferrule
  # By default it is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# The Kafka brokers. This is required.
bootstrapServers: ""

# Further worker settings. The group and its three topics are named after the release, unless they are set here.
config: {}

# Connector configs by name. A job applies them after each install and upgrade.
connectors: {}

apply:
  # The job also runs on this schedule, and undoes changes that were made by hand. Empty turns that off.
  schedule: "*/10 * * * *"
  # Whether it deletes the connectors that are not listed. It never deletes the last of them.
  prune: false

# The names of Secrets. Each is mounted in /etc/ferrule/secrets, so a config can have
# ${dir:/etc/ferrule/secrets/NAME:KEY}. A connector restarts when its secret changes.
secrets: []

# Plugins to fetch at the start, each as REGISTRY/NAME@sha256:DIGEST.
plugins: []
# A Secret of the type kubernetes.io/dockerconfigjson, for their registries.
pluginPullSecret: ""

users:
  # By default the chart makes a Secret with random passwords for the users admin and reader. One of your own needs the
  # same keys: admin.properties, readonly.properties, admin-password, reader-name and reader-password.
  # The passwords must be letters and digits.
  existingSecret: ""

tls:
  # Turn this off only if a service mesh encrypts the traffic, since passwords would cross the network.
  enabled: true
  # By default the chart makes a certificate for ten years. A Secret of your own needs ca.crt and tls-combined.pem,
  # as cert-manager writes them, and the service's name in the certificate.
  existingSecret: ""

service:
  type: ClusterIP
  port: 8083

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# This needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The worker's own budgets follow the limits.
resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

serviceAccountName: ""
env: []
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
nodeSelector: {}
tolerations: []
affinity: {}
