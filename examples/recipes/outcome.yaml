name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  billing:
    type: http
    url: https://billing.example.com
    idempotency: { header: Idempotency-Key, window: 24h }
  bus: { type: kafka }
workflows:
  order:
    match: { type: OrderPlaced }
    steps:
      - name: charge
        target: billing
        request: { path: /charges, json: { amount: "{{ event.payload.total }}" } }
        outputs: { id: response.json.id }
        on_reject: fail
      - name: report-paid
        target: bus
        message: { topic: order.outcomes, json: { paid: true, charge: "{{ steps.charge.id }}" } }
    on_failure:
      - name: report-failed
        target: bus
        message: { topic: order.outcomes, json: { paid: false, step: "{{ failure.step }}", code: "{{ failure.code }}" } }
