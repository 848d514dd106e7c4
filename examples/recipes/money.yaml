name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  billing:
    type: http
    url: https://billing.example.com
    auth: { bearer: { env: BILLING_TOKEN } }
    idempotency: { header: Idempotency-Key, window: 24h }
    rules:
      - { status: 200, when: "response.json.status == 'declined'", verdict: rejected }
workflows:
  paid-order:
    match: { type: OrderPlaced }
    identity: "{{ event.key }}"
    steps:
      - name: charge
        target: billing
        request: { path: /charges, json: { order: "{{ event.key }}", amount: "{{ event.payload.total }}" } }
        on_reject: fail   # a declined card needs no person
