cases:
  - name: only the order that stays unpaid gets a reminder
    events:
      - &placed { type: OrderPlaced, key: "42", payload: { email: ada@example.com } }
      - { <<: *placed, key: "43", at: 1h }
      - { type: OrderPaid, key: "42", at: 2d }
    expect:
      requests:
        - { step: remind, at: 3d1h, json: { to: ada@example.com, order: "43" } }
      states:
        later: [skipped WAIT_CANCELLED, succeeded]
        remind: [skipped, succeeded]

  - name: nothing is sent early
    events: [*placed]
    until: 2d23h
    expect:
      requests: []
      states: { later: waiting, remind: pending }
