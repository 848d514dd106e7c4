cases:
  - name: a charge is reported
    events: [&order { type: OrderPlaced, key: "42", payload: { total: 1999 } }]
    responses: { charge: { json: { id: ch_1 } } }
    expect:
      requests:
        - charge
        - { step: report-paid, path: order.outcomes, headers: { (key): "42" }, json: { paid: true, charge: ch_1 } }

  - name: a decline is reported
    events: [*order]
    responses: { charge: 402 }
    expect:
      requests:
        - charge
        - { step: report-failed, json: { paid: false, step: charge, code: REJECTED } }
      states: { charge: failed, report-paid: skipped, report-failed: succeeded }
