# Three shards with a replica each, and the proxy. It needs Compose 2. See docs/deploy.md.
#
#   docker compose up --detach --wait
#   export REDISCLI_AUTH=$(docker compose exec proxy cat /var/lib/slotwise/secrets/password)
#   redis-cli
name: slotwise

x-environment: &environment
  # The password and the cluster's secret are made up at the first start, and kept here.
  SECRETS_DIR: /var/lib/slotwise/secrets
  SLOTWISE_REQUIREPASS: ${SLOTWISE_PASSWORD:-}
  SLOTWISE_BIND: 0.0.0.0
  SLOTWISE_SEEDS: node1:7000,node2:7000,node3:7000,node4:7000,node5:7000,node6:7000
  SLOTWISE_METRICS_PORT: "9121"

x-service: &service
  # No image name: each service's own is built from the same cached layers.
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, slotwise, probe, ready, "9121"]
    # Each check starts a process, which costs more than an idle server does in seconds.
    interval: 10s
    timeout: 10s
    # Loading a large data set is no failure.
    start_period: 10m

x-node: &node
  <<: *service
  # On SIGTERM a primary hands its shard to its replica before it exits.
  stop_grace_period: 1m
  environment:
    <<: *environment
    SLOTWISE_CLUSTER_ENABLED: "yes"
    SLOTWISE_CLUSTER_REJOIN: "yes"
    SLOTWISE_SHARDS: "3"
    SLOTWISE_REPLICAS: "1"
    SLOTWISE_DIR: /var/lib/slotwise/data

# A node has three addresses: nodeN:7000 for other containers, nodeN:17000 for its bus, and
# 127.0.0.1:700N for the host, whose connections come in at the listener `host`.
services:
  node1:
    <<: *node
    hostname: node1
    command: >-
      node --port 7000 --cluster-announce-hostname node1 --cluster-announce-bus-host node1
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}1
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}1:7100"]
    volumes: ["node1:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node2:
    <<: *node
    hostname: node2
    command: >-
      node --port 7000 --cluster-announce-hostname node2 --cluster-announce-bus-host node2
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}2
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}2:7100"]
    volumes: ["node2:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node3:
    <<: *node
    hostname: node3
    command: >-
      node --port 7000 --cluster-announce-hostname node3 --cluster-announce-bus-host node3
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}3
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}3:7100"]
    volumes: ["node3:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node4:
    <<: *node
    hostname: node4
    command: >-
      node --port 7000 --cluster-announce-hostname node4 --cluster-announce-bus-host node4
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}4
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}4:7100"]
    volumes: ["node4:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node5:
    <<: *node
    hostname: node5
    command: >-
      node --port 7000 --cluster-announce-hostname node5 --cluster-announce-bus-host node5
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}5
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}5:7100"]
    volumes: ["node5:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node6:
    <<: *node
    hostname: node6
    command: >-
      node --port 7000 --cluster-announce-hostname node6 --cluster-announce-bus-host node6
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}6
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}6:7100"]
    volumes: ["node6:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  # They join as spares, of which `slotwise cluster add-shard` makes a fourth shard.
  node7:
    <<: *node
    profiles: [shard4]
    hostname: node7
    command: >-
      node --port 7000 --cluster-announce-hostname node7 --cluster-announce-bus-host node7
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}7
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}7:7100"]
    volumes: ["node7:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  node8:
    <<: *node
    profiles: [shard4]
    hostname: node8
    command: >-
      node --port 7000 --cluster-announce-hostname node8 --cluster-announce-bus-host node8
      --cluster-listeners host:7100=127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}8
    ports: ["127.0.0.1:${SLOTWISE_NODE_PORT_PREFIX:-700}8:7100"]
    volumes: ["node8:/var/lib/slotwise/data", "secrets:/var/lib/slotwise/secrets"]

  proxy:
    <<: *service
    hostname: proxy
    command: >-
      proxy --port 6379 --cluster-listeners host:6479=127.0.0.1:${SLOTWISE_HOST_PORT:-6379}
    environment: *environment
    # Plain clients, then cluster-aware ones.
    ports:
      - "127.0.0.1:${SLOTWISE_HOST_PORT:-6379}:6479"
      - "127.0.0.1:${SLOTWISE_HOST_CLUSTER_PORT:-6380}:6480"
    volumes: ["secrets:/var/lib/slotwise/secrets"]

  # Saves every change, for `slotwise restore`. See docs/backups.md.
  backup:
    <<: *service
    profiles: [backup]
    hostname: backup
    depends_on:
      proxy: {condition: service_healthy}
    command: >-
      backup /var/lib/slotwise/backup --follow --keep ${SLOTWISE_BACKUP_KEEP:-7d}
      --address proxy:6379
    environment:
      SECRETS_DIR: /var/lib/slotwise/secrets
    # It has no port to ask. It exits after an error, and its log says when it waits.
    healthcheck: {disable: true}
    stop_grace_period: 20s
    volumes: ["backup:/var/lib/slotwise/backup", "secrets:/var/lib/slotwise/secrets:ro"]

  redisinsight:
    profiles: [insight]
    image: redis/redisinsight:2.70.1
    restart: unless-stopped
    depends_on:
      proxy: {condition: service_healthy}
    # Its own entry point, once it has the password.
    entrypoint:
      - sh
      - -c
      - >-
        export RI_REDIS_PASSWORD="$${RI_REDIS_PASSWORD:-$$(cat /secrets/password)}" &&
        exec ./docker-entry.sh node redisinsight/api/dist/src/main
    environment:
      RI_REDIS_HOST: proxy
      RI_REDIS_PORT: "6379"
      RI_REDIS_ALIAS: Slotwise
      RI_REDIS_PASSWORD: ${SLOTWISE_PASSWORD:-}
    ports: ["127.0.0.1:${SLOTWISE_INSIGHT_PORT:-5540}:5540"]
    volumes: ["redisinsight:/data", "secrets:/secrets:ro"]

volumes:
  node1:
  node2:
  node3:
  node4:
  node5:
  node6:
  node7:
  node8:
  secrets:
  backup:
  redisinsight:
