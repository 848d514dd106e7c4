cases:
  - name: a lost reply is fetched again under the same key
    events: [&order { type: OrderPlaced, key: "42", payload: { total: 19.90 } }]
    responses:
      charge: [timeout, &paid { json: { status: paid } }]
    expect:
      requests:
        - &charge
          step: charge
          headers: { idempotency-key: "{{ op.key }}" }
          json: { order: "42", amount: 19.90 }
        - *charge
      states: { charge: succeeded }

  - name: a double click charges once
    events: [*order, *order]
    responses: { charge: *paid }
    expect:
      requests: [charge]
      states: { charge: [succeeded, skipped SAME_IDENTITY] }

  - name: after a decline the customer can try again
    events: [*order, { <<: *order, at: 10m }, { <<: *order, at: 20m }]
    responses:
      charge: [402, { json: { status: declined } }, *paid]
    expect:
      states: { charge: [failed, failed, succeeded] }
