# One region's Postgres, for CloudNativePG 1.28 or later: a primary and two standbys in three zones.
# It outlives the loss of a zone, not of the region. It has no backups until you add them.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: homeward-db
spec:
  instances: 3
  primaryUpdateMethod: switchover
  affinity:
    topologyKey: topology.kubernetes.io/zone
    podAntiAffinityType: required
  postgresql:
    synchronous:
      method: any
      number: 1
      # With no standby, commits wait. Otherwise a failover could forget a key, and its retry would run again.
      dataDurability: required
      # Promote only a standby that is known to have every acknowledged commit.
      failoverQuorum: true
    parameters:
      # A node opens up to 26.
      max_connections: "200"
  bootstrap:
    initdb:
      database: homeward
      owner: homeward
      encoding: UTF8
      postInitApplicationSQL:
        # Lets a node tell a synchronous standby from other replication clients.
        - GRANT pg_read_all_stats TO homeward
  storage:
    size: 100Gi
  resources:
    requests: {cpu: "2", memory: 4Gi}
