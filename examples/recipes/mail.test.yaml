cases:
  - name: a rate limit delays the receipt for as long as the provider asks
    events: [{ type: OrderPaid, key: "42", payload: { email: ada@example.com } }]
    responses:
      email: [{ status: 429, headers: { retry-after: 60 }, json: { name: rate_limit_exceeded } }, { json: { id: m1 } }]
    expect:
      requests: [email, { step: email, at: [1m, 2m], contains: [ada@example.com, Your order 42] }]
      states: { email: succeeded }
