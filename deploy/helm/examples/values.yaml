# Three regions, each in its own Kubernetes cluster. Give each this file, and its name with --set region=us.
seeds:
  us: ["us-0.homeward.internal:7105", "us-1.homeward.internal:7105"]
  eu: ["eu-0.homeward.internal:7105", "eu-1.homeward.internal:7105"]
  ap: ["ap-0.homeward.internal:7105", "ap-1.homeward.internal:7105"]

image:
  repository: registry.example/homeward

tls:
  # It must sign with the same authority in every region.
  issuerRef: {kind: Issuer, name: homeward}

tokens:
  issuer: https://login.example
  jwksUrl: https://login.example/jwks.json

# The Secrets that CloudNativePG makes for postgres.yaml.
database:
  urlSecret: homeward-db-app
  urlSuffix: "?sslmode=verify-full&sslrootcert=/etc/homeward/database/ca.crt"
  caSecret: homeward-db-ca

node:
  envSecret: homeward-secrets
  peerService:
    type: LoadBalancer
    loadBalancerSourceRanges: [10.0.0.0/8]
    annotations:
      # Add the annotation that makes a load balancer internal in your cloud.
      external-dns.kubernetes.io/hostname: "{region}-{ordinal}.homeward.internal"
      # For older releases of external-dns.
      external-dns.alpha.kubernetes.io/hostname: "{region}-{ordinal}.homeward.internal"

monitoring:
  podMonitor: true
  rules: true
  runbookUrl: https://wiki.example/homeward/runbook
  dashboard: true
