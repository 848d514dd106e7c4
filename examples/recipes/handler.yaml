name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  points:
    type: http
    url: ${HANDLER_URL:-http://127.0.0.1:8080}
    idempotency: { header: Idempotency-Key, window: 30d }
workflows:
  loyalty:
    match: { type: OrderPaid }
    steps:
      - name: award
        target: points
        request: { path: /points, json: { customer: "{{ event.payload.customer }}", points: "{{ event.payload.total }}" } }
