# Each entry is merged into the first, and is then a whole config. Together they use every key.
- name: shop
  targets: { api: { type: http, url: "https://a.example" } }
  workflows: { w: { steps: [{ name: s, target: api }] } }
- { data_dir: d, listen: "127.0.0.1:1", advertise: "http://a", mask: [a.b], inbound: true, drain_timeout: 1s }
- { log: { format: json, level: warn }, limits: { record: 1MiB, json_depth: 9, response: 100, parked: 1 GB, parked_total: 4GiB } }
- changes: { same: [decode.id=header:id], new: [workflow=w] }
- retention: { window: 1h30m, bodies: 1d, outbox_purged: true, expired: skip }
- decode: { shape: row, id: a, type: b, key: c, payload: d, created_at: e, logical_types: true }
- registry: { url: "https://r", api: apicurio_v3, id: global, id_bytes: 8, keys: false, timeout: 1s }
- registry: { url: "https://r", context: .prod, auth: { bearer: t }, headers: { a: b }, tls: { ca: c } }
- registry: { schemas: [{ id: 7, file: order.proto, message: Order, references: { other.proto: order.proto } }] }
- registry: { schemas: { topic: t, part: key, file: order.proto } }
- proxy: { url: "http://p:3128", username: u, password: { env: P }, bypass: [.internal, 10.0.0.0/8] }
- registry: { url: "https://r", proxy: env }
- { targets: { api: { proxy: none } }, notices: { channels: { c: { type: slack, url: u, proxy: "http://p" } } } }
- journal: local
- recognition: partition
  kafka:
    brokers: [b]
    topics: [t]
    start: { group: g }
    alongside: true
    accept_compaction: [t]
    two_replicas: either
    properties: { linger.ms: 1 }
    connect: http://c
    heartbeats: [h]
- kafka: { brokers: b, topics: t, start: latest, heartbeats: false }
- api: { token: { env: TOKEN }, tokens: { ada: { token: { file: f }, role: viewer, workflows: [w] } } }
- api:
    proxy:
      url: https://p
      from: [10.0.0.1]
      user_header: u
      groups_header: g
      users: { ada: viewer }
      groups: { ops: { role: operator, workflows: w } }
      everyone: viewer
- notices:
    console: http://c
    wait: 1s
    quiet: 1s
    ageing: 1s
    remind: 1s
    advice: { target: api, model: m, rate: 6/m }
    channels: { c: { type: webhook, url: u, owners: [o], auth: { bearer: b }, sign: { secrets: [s] }, tls: { ca: c } } }
- webhooks:
    listen: "[::1]:2"
    endpoints:
      a: { verify: standard, secret: [s], tolerance: 1m, endpoint_id: e, events: { id: "1", type: "2", key: "3", same_body: hold } }
      b: { verify: stripe, id: old, secret: s, tolerance: 1m }
      c: { verify: github, secret: s }
      d: { verify: sendgrid, public_key: k, tolerance: 1m }
      e: { verify: hmac, secret: s, header: h, prefix: p, algorithm: sha1, encoding: base64 }
- targets:
    api:
      account: a
      rate: 190/10s
      pause_after: 3
      fair_by: event.payload.tenant
      provider_id: response.json.id
      owner: o
      runbook: https://r
      timeout: 1s
      concurrency: 2
      idempotency: { header: k, quoted: true, window: 1d }
      retry: { attempts: 2, initial: 1s, max: 1m, deadline: 1h }
      rules:
        - { status: [409, 5xx], headers: { a: b }, when: "true", verdict: unknown, resend: false, may_land_later: true, lookups: true }
- targets:
    api:
      headers: { a: b }
      auth: { basic: { username: u, password: p } }
      tls: { ca: a, cert: { file: b }, key: c }
      probe: { method: HEAD, path: / }
      idempotency: { field: f, window: 1d }
      pause_after: never
      propagate_trace: false
- targets: { api: { auth: { header: { name: n, value: v } }, sign: { secrets: s }, idempotency: natural } }
- targets:
    api:
      auth: { oauth2: { token_url: "https://t", client_id: i, client_secret: s, scope: [a], params: { a: b }, client_auth: body } }
    conditional: { type: http, url: "http://a", idempotency: { on_412: done } }
- targets: { preset: { preset: slack, url: "http://a" } }
- targets:
    mail:
      type: smtp
      url: smtp://m
      timeout: 1m
      concurrency: 1
      idempotency: none
      auth: { username: u, password: p }
      starttls: required
      tls: { ca: c }
    exchange:
      type: smtp
      url: smtp://m
      auth: { username: u, oauth2: { token_url: "https://t", client_id: i, client_secret: s } }
      tls: { ca: c }
  workflows:
    w:
      steps:
        - name: s
          target: mail
          email: { from: a@a.example, to: [b@a.example], cc: c@a.example, bcc: d@a.example, reply_to: e@a.example, subject: s, text: t, html: h, headers: { a: b } }
- targets:
    db:
      type: postgres
      url: postgres://h/d
      timeout: 1s
      concurrency: 1
      idempotency: { table: t, window: 1d }
      auth: { username: u, password: p }
      tls: { ca: c }
  workflows:
    w:
      steps:
        - name: s
          target: db
          sql: { statement: select $1, params: [1], expect_rows: 1 }
          lookup: { sql: { statement: select 1 }, found: "true" }
- targets:
    own: { type: effect, timeout: 1s, concurrency: 1, idempotency: { window: 1d } }
    other: { type: effect, propagate_trace: false, idempotency: natural }
- workflows:
    w:
      id: i
      ordering: o
      match: { type: [t], other_types: [u], topic: t, when: "true" }
      pause_after: 2
      identity: ["{{ event.key }}"]
      version: event.payload.v
      max_age: 1h
      on_late: skip
      owner: o
      runbook: https://r
      correctable: [a]
      second_person: [bulk]
      search: { customer: event.payload.customer }
- workflows: { w: { second_person: true, schema: { file: any.json } } }
- webhooks: { endpoints: { hub: { verify: github, secret: s } } }
  workflows:
    w:
      steps:
        - name: s
          id: i
          target: api
          when: "true"
          on_reject: fail
          irreversible: false
          key: "{{ event.id }}"
          outputs: { a: response.status }
          idempotency: natural
          rules: { status: 404, verdict: done }
          approval: true
          request: { method: PUT, path: /a, query: { a: b }, headers: { a: b }, json: { a: [1] } }
          compensate: { target: api, request: { form: "{{ event.payload }}", method: "{{ event.type }}" } }
          confirm: { webhook: hub, operation: "1", succeeded: "true", failed: "false", deadline: 1h, wait: false, provider_id: "1", outputs: { b: "1" } }
- workflows:
    w:
      steps:
        - name: s
          target: api
          precondition: { target: api, method: POST, body: b, require: "true", otherwise: hold, attempts: 1, valid_for: 2s }
          lookup: { found: "true", absent: "false", lag: 0, provider_id: "1", outputs: { a: "1" }, before_send: true, attempts: 1, initial: 1s, max: 1m, recheck: 1m }
- workflows:
    w:
      steps:
        - name: s
          target: api
          ai: { model: m, system: s, prompt: p, schema: { type: object }, strict: true, temperature: 0.2, max_tokens: 9, parameters: { seed: 1 } }
- kafka: { brokers: b, topics: t, tls: true, sasl: { mechanism: PLAIN, username: a, password: b } }
- kafka:
    brokers: b
    topics: t
    tls: { ca: ca.pem }
    sasl: { oauth2: { token_url: "https://id.test", client_id: a, client_secret: b }, oauth2_ca: ca.pem, extensions: { a: b } }
- kafka: { brokers: b, topics: t, sasl: { token: t } }
- kafka: { brokers: b, topics: t }
  targets:
    bus: { type: kafka, brokers: c, tls: true, sasl: { token: t }, properties: { a: b }, timeout: 1s, concurrency: 1, lag: 1s }
  workflows:
    w:
      steps:
        - { name: s, target: api, for_each: event.payload.items }
      on_failure:
        - { name: tell, target: bus, message: { topic: out, key: k, headers: { a: b }, json: "{{ failure }}" } }
- workflows: { w: { steps: [{ name: pause, wait: 1d, unless: { type: T, when: "true" } }] } }
- workflows: { w: { steps: [{ name: until, wait: { until: event.payload.at } }] } }
- workflows:
    w:
      steps:
        - name: many
          target: api
          batch:
            size: 2
            wait: 1s
            bytes: 1KiB
            format: json
            json: { a: "{{ batch.items }}" }
            results: response.json.errors
            index: result.index
            rules: { when: result.code, verdict: rejected }
- kafka: { brokers: b, topics: t, sasl: { aws: { region: eu-west-1, profile: p } } }
  targets: { api: { auth: { aws: { service: s3, region: eu-west-1, profile: p } } } }
