name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  tasks: { type: http, url: "https://tasks.example.com" }
workflows:
  callback:
    match: { type: OrderPlaced }
    steps:
      - name: create
        target: tasks
        request:
          path: /tasks
          json: { reference: "{{ op.key }}", title: "Ring {{ event.payload.customer }}" }
        lookup:
          path: /tasks
          query: { reference: "{{ op.key }}" }
          found: response.status == 200 and response.json.tasks | length > 0
          absent: response.status == 200 and response.json.tasks | length == 0
          lag: 60s   # the longest that a new task takes to be listed
