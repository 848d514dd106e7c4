cases:
  - name: a task that is found after a timeout is not created again
    events: [{ type: OrderPlaced, key: "42", payload: { customer: Ada } }]
    responses:
      create: timeout
      create/lookup: { json: { tasks: [{ id: 7 }] } }
    expect:
      requests: [create, { step: create/lookup, method: GET, path: "/tasks?reference={{ op.key }}" }]
      states: { create: succeeded }
