cases:
  - name: points are awarded once the handler is back
    events: [&paid { type: OrderPaid, key: "42", payload: { customer: ada, total: 20 } }]
    responses: { award: [unreachable, 200] }
    expect:
      requests: [award, { step: award, path: /points, json: { customer: ada, points: 20 } }]
      states: { award: succeeded }

  - name: what the handler refuses waits for a person
    events: [*paid]
    responses: { award: 422 }
    expect:
      states: { award: held REJECTED }
