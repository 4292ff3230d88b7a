# One release is one region. docs/deployment.md has the steps.

# Required.
region: ""
# Required: each node's peer address by region, this one too, as every region reaches it. {us: ["us-0.internal:7105"]}
seeds: {}
# Set it once `homeward init` has printed it.
clusterId: ""

image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

tls:
  # With a cert-manager issuer, such as {kind: ClusterIssuer, name: homeward}, the chart asks for both roles'
  # certificates. Without one, create the Secrets `router.tlsSecret` and `node.tlsSecret`.
  issuerRef: {}
  # A Secret whose ca.crt holds the peers' authorities, for when there are several. By default each role's own ca.crt.
  caSecret: ""

tokens:
  # Required, unless issuersSecret is set.
  issuer: ""
  audience: homeward
  # With an issuer, one of these is required: an https URL, or a Secret with the key jwks.json.
  jwksUrl: ""
  jwksSecret: ""
  # A Secret with issuers.toml, for more issuers or other claims. It is mounted as /etc/homeward/issuers.
  issuersSecret: ""

database:
  # Required: a Secret that holds the URL of this region's Postgres.
  urlSecret: ""
  urlKey: uri
  # Added to the URL, for a Secret that something else writes.
  urlSuffix: ""
  # A Secret whose ca.crt is mounted as /etc/homeward/database/ca.crt, for the URL's sslrootcert.
  caSecret: ""

# Other settings of docs/configuration.md, for both roles: {log: debug, tenant_rate_for: ["acme=50000"]}
settings: {}
# The setting drain_timeout, from which the pods' grace period follows.
drainSeconds: 15

serviceAccount:
  # Of the nodes, such as the cloud role that may use SQS.
  annotations: {}

router:
  replicas: 2
  settings: {}
  # With tls.crt, tls.key and ca.crt. RELEASE-router-tls by default.
  tlsSecret: ""
  # More names for the certificate that the chart asks for: those that callers use.
  dnsNames: []
  # A certificate from another authority for callers: its Secret, and a name in it for Prometheus to check.
  publicTls:
    secret: ""
    serverName: ""
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

node:
  replicas: 2
  settings: {}
  # With tls.crt, tls.key and ca.crt. RELEASE-node-tls by default.
  tlsSecret: ""
  # A Secret whose keys become variables: HOMEWARD_PAYMENTS_SECRET, HOMEWARD_WEBHOOK_SECRET, AWS_ACCESS_KEY_ID.
  envSecret: ""
  # One Service for each node, RELEASE-peer-N, which `seeds` must lead to. In an annotation, {region} and {ordinal}
  # are replaced.
  peerService:
    type: ClusterIP
    annotations: {}
    loadBalancerSourceRanges: []
  resources:
    requests: {cpu: "1", memory: 512Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # Required with `rules`: the URL at which your team reads docs/runbook.md.
  runbookUrl: ""
  # The labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
