name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  mail:
    type: http
    url: https://mail.example.com
    idempotency: { header: Idempotency-Key, window: 24h }
workflows:
  unpaid-order:
    match: { type: OrderPlaced }
    steps:
      - { name: later, wait: 3d, unless: { type: OrderPaid } }
      - name: remind
        target: mail
        request: { path: /reminders, json: { to: "{{ event.payload.email }}", order: "{{ event.key }}" } }
