# Postgres ▸ Debezium ▸ Kafka ▸ Gamay. Run `docker compose up`, and open http://localhost:9000.
name: gamay-postgres

x-gamay: &gamay
  build: ../..

x-debezium: &debezium
  image: quay.io/debezium/connect:3.7

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: postgres
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data

  debezium:
    <<: *debezium
    depends_on: [kafka]
    restart: on-failure
    environment:
      BOOTSTRAP_SERVERS: kafka:9092
      GROUP_ID: debezium
      CONFIG_STORAGE_TOPIC: debezium.configs
      OFFSET_STORAGE_TOPIC: debezium.offsets
      STATUS_STORAGE_TOPIC: debezium.statuses

  gamay:
    <<: *gamay
    # It has no credentials, so its ports are published to this machine only.
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:8090:8090"]
    environment:
      GAMAY_OPEN: "true"
      KAFKA_BROKERS: kafka:9092
    volumes:
      - gamay:/var/lib/gamay
    stop_grace_period: 1m

  # These two try until they succeed, and then exit.
  add-connector:
    <<: *debezium
    depends_on:
      debezium: { condition: service_started }
      postgres: { condition: service_healthy }
    restart: on-failure
    volumes:
      - ./connector.json:/connector.json:ro
    entrypoint: >
      curl --silent --show-error --fail --request PUT --header "Content-Type: application/json"
      --data @/connector.json http://debezium:8083/connectors/shop/config

  add-table:
    <<: *gamay
    depends_on: [gamay, add-connector]
    restart: on-failure
    environment:
      GAMAY_SERVER: http://gamay:9000
    volumes:
      - .:/example:ro
    working_dir: /example
    entrypoint: [sh, -c, gamay table status orders || gamay table add schema.json table.json]

volumes:
  postgres:
  kafka:
  gamay:
