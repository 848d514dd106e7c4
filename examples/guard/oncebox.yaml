# The effect that policy.yaml offers. It needs no Kafka, and no `oncebox run`.
name: agent
targets:
  billing:
    type: http
    url: ${BILLING_URL:-http://127.0.0.1:8080} # cargo run --example receiver
    idempotency: { header: Idempotency-Key, window: 24h }
workflows:
  charge:
    match: { type: ChargeOrder }
    # What must not happen twice. Any other argument may differ in a repeat.
    identity: "{{ event.payload.order }}"
    # The tool's arguments.
    schema:
      type: object
      required: [order, amount]
      additionalProperties: false
      properties:
        order: { type: integer, minimum: 1 }
        amount: { type: number, exclusiveMinimum: 0, maximum: 500, description: In euros. }
        note: { type: string, maxLength: 200 }
    steps:
      - name: charge
        target: billing
        request: { path: /charges }
        outputs: { charge_id: response.json.id }
