name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  reports: { type: postgres, url: "${REPORTS_URL:-postgres://shop@localhost/reports}", idempotency: natural }
workflows:
  order-status:
    version: event.payload.revision
    on_late: skip
    steps:
      - name: upsert
        target: reports
        sql:
          statement: insert into orders values ($1, $2) on conflict (id) do update set status = excluded.status
          params: ["{{ event.key }}", "{{ event.payload.status }}"]
