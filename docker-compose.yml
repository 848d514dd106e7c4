# The whole path on one machine: outbox table -> Debezium -> Kafka -> Oncebox -> an example receiver.
# For trying things out: the password is public, nothing is encrypted, and ports are on loopback only.
#
#   docker compose up --build -d
#   docker compose exec postgres psql -U postgres shop -c "insert into outbox
#     (aggregatetype, aggregateid, type, payload) values ('order', '42', 'OrderPaid', '{\"total\": 19.90}')"
#   curl localhost:8080/charges
#
# The console is at http://localhost:8686, with the token `oncebox-compose` unless you set ONCEBOX_TOKEN.
# Grafana is at http://localhost:3000, and the alerts at http://localhost:9090/alerts.

x-patience: &patience
  interval: 5s
  timeout: 10s
  retries: 36

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: postgres
    volumes:
      - ./connectors/postgres.sql:/docker-entrypoint-initdb.d/outbox.sql:ro
      - postgres:/var/lib/postgresql/data
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: *patience
      # Over TCP, because the server that runs the init scripts answers on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres, -d, shop]

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      KAFKA_LISTENERS: HOST://:9092,NETWORK://:19092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,NETWORK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,NETWORK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes:
      - kafka:/var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]

  connect:
    image: quay.io/debezium/connect:3.7
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect-config
      OFFSET_STORAGE_TOPIC: connect-offsets
      STATUS_STORAGE_TOPIC: connect-status
      # Otherwise a killed worker's connector waits five minutes to be started again.
      CONNECT_SCHEDULED_REBALANCE_MAX_DELAY_MS: "0"
    ports: ["127.0.0.1:8083:8083"]
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *patience
      test: [CMD, curl, -fs, "http://127.0.0.1:8083/health"]

  # Registers the connector unless it is there already, and exits.
  register:
    image: quay.io/debezium/connect:3.7
    entrypoint:
      - sh
      - -c
      - >-
        curl -fs http://connect:8083/connectors/outbox/status ||
        curl -fsS -o /dev/null -H 'Content-Type: application/json' -d @/postgres.json http://connect:8083/connectors
    volumes:
      - ./connectors/postgres.json:/postgres.json:ro
    depends_on:
      connect: { condition: service_healthy }

  receiver:
    build: { context: ., target: receiver }
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *patience
      test: [CMD, curl, -fs, "http://127.0.0.1:8080/charges"]

  oncebox:
    build: { context: ., target: oncebox }
    environment:
      KAFKA_BROKERS: kafka:19092
      BILLING_URL: http://receiver:8080
      # The host's browser is not on the container's loopback, so it needs a token.
      ONCEBOX_TOKEN: ${ONCEBOX_TOKEN:-oncebox-compose}
    volumes:
      - ./examples/oncebox.yaml:/etc/oncebox/oncebox.yaml:ro
      - oncebox:/var/lib/oncebox
    ports: ["127.0.0.1:8686:8686"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # Longer than the config's drain, so that calls in flight finish before the kill.
    stop_grace_period: 45s
    restart: unless-stopped
    depends_on:
      kafka: { condition: service_healthy }
      receiver: { condition: service_healthy }
      register: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/oncebox/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/grafana:/etc/grafana/oncebox:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    depends_on: [prometheus]

volumes:
  postgres:
  kafka:
  oncebox:
  prometheus:
