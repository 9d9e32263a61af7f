# docker compose up --build --scale worker=2
name: sortal

x-sortal: &sortal
  build: .
  init: true
  environment:
    SORTAL_BROKERS: kafka:19092
    SORTAL_REDIS: redis://redis:6379
  volumes:
    - models:/models
    - downloads:/home/sortal/.cache

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:19092 --list
      interval: 30s
      timeout: 20s
      start_period: 2m
      start_interval: 3s

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --appendonly, "no", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]

  # Creates the topics and, if there is no model yet, trains one on the example tickets.
  setup:
    <<: *sortal
    entrypoint: [sh, -ec]
    command:
      - |
        sortal topics --create
        test -e /models/champion.json || sortal train /opt/sortal/tickets.jsonl
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_started}

  worker:
    <<: *sortal
    # A catalogue recipe or Stanza needs IMAGE_TARGET=whole.
    build: {context: ., target: "${IMAGE_TARGET:-worker}"}
    command: [worker, --http, "127.0.0.1:8080"]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      start_period: 30s
    depends_on:
      setup: {condition: service_completed_successfully}

  # Takes in corrections through the day, and retrains at 03:00 UTC.
  retrain:
    <<: *sortal
    command: [retrain, --schedule, "0 3 * * *"]
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}

  # In a container it must listen beyond loopback, so it needs a token. Unless you set one, read it with:
  #   docker compose exec dashboard cat token
  dashboard:
    <<: *sortal
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        python -c "import os, secrets; print(os.environ['TOKEN'] or secrets.token_urlsafe())" > token
        umask 022
        exec sortal dashboard --http 0.0.0.0:8450
    environment:
      SORTAL_BROKERS: kafka:19092
      SORTAL_DASHBOARD_TOKEN_FILE: token
      TOKEN: ${SORTAL_DASHBOARD_TOKEN:-}
    ports:
      - 127.0.0.1:8450:8450
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}

volumes:
  kafka:
  models:
  downloads:
