cases:
  - name: each item is reserved, and all are shipped together
    events: [&order { type: OrderPlaced, key: "42", payload: { items: [{ sku: tea }, { sku: pot }, { sku: cup }] } }]
    responses:
      reserve: [{ json: { id: r1 } }, { json: { id: r2 } }, { json: { id: r3 } }]
    expect:
      requests:
        - { step: reserve, json: { sku: tea } }
        - { step: reserve, json: { sku: pot } }
        - { step: reserve, json: { sku: cup } }
        - { step: ship, json: { reservations: [r1, r2, r3] } }
      states: { reserve: [succeeded, succeeded, succeeded], ship: succeeded }

  - name: an item that is sold out frees the others
    events: [*order]
    responses:
      reserve: [{ json: { id: r1 } }, { json: { id: r2 } }, 422]
    expect:
      requests:
        - reserve
        - reserve
        - reserve
        - { step: reserve/compensate, method: DELETE, path: /reservations/r2 }
        - { step: reserve/compensate, method: DELETE, path: /reservations/r1 }
      states: { reserve: [compensated, compensated, failed], ship: skipped }
