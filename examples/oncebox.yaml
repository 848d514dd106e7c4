# The config that docker-compose.yml runs: each OrderPaid event becomes one charge at examples/receiver.rs.
name: shop
data_dir: ${DATA_DIR:-/var/lib/oncebox}
listen: ${LISTEN:-0.0.0.0:8686}     # every interface of the container; compose publishes it on loopback
api:
  token: { env: ONCEBOX_TOKEN }     # for the console and the commands

kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
  topics: ['^outbox\.event\.order$']
  start: earliest

targets:
  billing:
    type: http
    url: ${BILLING_URL:-http://localhost:8080}
    timeout: 10s
    # The receiver honours this header, so a call whose reply was lost can safely be sent again.
    idempotency: { header: Idempotency-Key, window: 24h }

workflows:
  paid-order:
    match: { type: OrderPaid }
    steps:
      - name: charge
        target: billing
        request:
          method: POST
          path: /charges
          json:
            order: "{{ event.key }}"
            amount: "{{ event.payload.total }}"
