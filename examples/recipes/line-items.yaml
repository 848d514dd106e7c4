name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  stock:
    type: http
    url: https://stock.example.com
    idempotency: { header: Idempotency-Key, window: 24h }
workflows:
  order:
    match: { type: OrderPlaced }
    steps:
      - name: reserve
        for_each: event.payload.items
        target: stock
        request: { path: /reservations, json: { sku: "{{ item.sku }}" } }
        outputs: { id: response.json.id }
        on_reject: fail
        compensate:
          request: { method: DELETE, path: "/reservations/{{ steps.reserve.id }}" }
      - name: ship
        target: stock
        request: { path: /shipments, json: { reservations: "{{ steps.reserve.id }}" } }
