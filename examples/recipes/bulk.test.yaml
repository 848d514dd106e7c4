cases:
  - name: events share a call, and only the one that is refused is held
    events: &three [{ key: "1" }, { key: "2" }, { key: "3" }]
    responses:
      track: { json: { results: [{ status: 200 }, { status: 400 }, { status: 200 }] } }
    expect:
      requests:
        - &all { step: track, json: { events: [{ order: "1" }, { order: "2" }, { order: "3" }] } }
      states: { track: [succeeded, held REJECTED, succeeded] }

  - name: after a timeout the same batch is sent again
    events: *three
    responses:
      track: [timeout, { json: { results: [{ status: 200 }, { status: 200 }, { status: 200 }] } }]
    expect:
      requests: [{ <<: *all, at: 200ms }, *all]
      states: { track: [succeeded, succeeded, succeeded] }
