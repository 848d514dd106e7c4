name: shop
kafka: { brokers: "localhost:9092", topics: [outbox.event.order], start: latest }
targets:
  resend: { preset: resend, auth: { bearer: { env: RESEND_API_KEY } } }
workflows:
  receipt:
    match: { type: OrderPaid }
    ordering: mail
    steps:
      - name: email
        target: resend
        request:
          path: /emails
          json:
            from: Shop <shop@example.com>
            to: ["{{ event.payload.email }}"]
            subject: Your order {{ event.key }}
            text: Thank you.
