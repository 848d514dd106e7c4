name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  analytics:
    type: http
    url: https://analytics.example.com
    idempotency: { header: Idempotency-Key, window: 24h }
workflows:
  tracking:
    steps:
      - name: track
        target: analytics
        request: { path: /bulk, json: { order: "{{ event.key }}" } }
        batch:
          size: 100
          wait: 200ms
          json: { events: "{{ batch.items }}" }
          results: response.json.results
          rules: [{ when: "result.status == 400", verdict: rejected }]
