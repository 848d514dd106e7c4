cases:
  - name: an older revision does not overwrite a newer one
    events:
      - { key: "42", payload: { revision: 2, status: shipped } }
      - { key: "42", payload: { revision: 1, status: paid } }
    expect:
      requests: [{ step: upsert, json: ["42", shipped] }]
      states: { upsert: [succeeded, skipped LATE_EVENT] }
