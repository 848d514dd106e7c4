// What the console reads of the answers of /v1. docs/openapi.json has them in full.

declare namespace Api {
  type Text = string | null;
  type Values = Record<string, unknown>;
  type Answer = { unreachable: string[] };
  type Problem = { code: string; message: string };

  interface Reads {
    me: Me;
    status: Status;
    queue: Queue;
    operations: Answer & { operations: Row[]; next: Text };
    search: Answer & { operations: Row[]; events: Hit[]; more: boolean };
    events: Answer & { events: Event[] };
    audit: Answer & { rows: AuditRow[]; cursor: string; next: Text };
  }

  type Me = { name: Text; role: string; workflows: string[] | null; needs_token: boolean };

  type Status = Answer & {
    name: string;
    events: number;
    duplicates: number;
    lag: number;
    operations: Record<string, number>;
    shards: Shard[];
    targets: Target[];
    pauses: Pause[];
    workflows?: string[];
    paused_workflows: string[];
    refused_reloads: Record<string, Problem>;
  };
  type Shard = {
    topic: string;
    partition: number;
    state: string;
    owner: Text;
    position: number;
    lag: number | null;
    problem: Problem | null;
    replay: { read: number; total: number } | null;
    parked_bytes: number;
    receipts: number;
  };
  type Target = {
    name: string;
    paused: boolean;
    verdict: Text;
    concurrency?: number;
    max_concurrency?: number;
    paused_tenants?: number;
  };
  type Pause = { scope: string; name: string; actor: string; reason: string; at: string };

  type Sum = { held: number; may_have_happened: number; oldest_at: Text };
  type Share = { name: Text; sum: Sum };
  type Group = { owner: Text; workflow: Text; target: Text; code: Text; age: string; sum: Sum };
  type Queue = Answer & {
    total: Sum;
    by_owner: Share[];
    by_workflow: Share[];
    by_target: Share[];
    by_code: Share[];
    by_age: Share[];
    groups: Group[];
  };

  type Row = {
    key: string;
    event_id: Text;
    workflow: Text;
    step: Text;
    target: Text;
    state: string;
    attempts: number;
    code: Text;
    owner: Text;
    held_at: Text;
    may_have_happened: boolean;
    cursor: string;
  };
  type Hit = {
    event_id: Text;
    type: Text;
    standing: string;
    topic: string;
    partition: number;
    offset: number | null;
    changed_at: string;
    keys: string[];
  };

  type Event = Omit<Hit, "keys"> & {
    created_at: Text;
    owner: Text;
    waiting_behind: number;
    behind: Neighbour[];
    duplicates: number;
    masked: boolean;
    record: { key: Text; headers: [string, Text][]; value: Text } | null;
    operations: Operation[];
  };
  type Neighbour = { event_id: Text; key: string; state: string };
  type Operation = Omit<Row, "event_id" | "code" | "cursor"> & {
    run: string;
    revision: string;
    problem: Problem | null;
    provider_id: Text;
    outputs: Values;
    missing_outputs: string[];
    runbook: Text;
    corrects: Text;
    corrected_by: Text;
    correctable: Values;
    corrected_fields: Values;
    happened: string[];
    next: Text;
    waits_for: Text;
    blocked_by: Neighbour | null;
    actions: Action[];
    request: { method: string; path: string; headers: [string, string][]; body: string } | null;
    history: Attempt[];
    decisions: Decision[];
    notes: (Signed & { kind: string; attempt: number; detail: Text })[];
    lookup: { finding: string; at: string; attempt: number; cause: Text } | null;
    confirmation: { succeeded: boolean; at: string; webhook: string } | null;
    awaits_second: Wish | null;
    advice: { model: string; at: string; class: Text; summary: Text } | null;
  };
  type Action = { action: string; needs_accept_risk: boolean; needs_second: boolean };
  type Attempt = {
    number: number;
    at: string;
    verdict: Text;
    status: number | null;
    took_ms: number | null;
    cause: Text;
    response: Text;
  };
  type Signed = { actor: string; reason: string; at: string };
  type Decision = Signed & {
    action: string;
    attempt: number;
    outputs: Values | null;
    seconder: Text;
    accepted_risk: boolean;
    in_bulk: boolean;
  };
  type Wish = Signed & { action: Text; accept_risk: boolean; provider_id: Text; outputs: Values; fields: Values };
  type Resolved = { state: Text; key?: Text; awaits_second?: boolean; finding?: Text };

  type Previewed = Answer & { operations: Prospect[]; next: Text };
  type Prospect = {
    key: string;
    workflow: Text;
    step: Text;
    last_confirmed_step: Text;
    known_result: Text;
    doubtful: boolean;
    risk: Text;
    comes_to: Text;
    awaits_second: boolean;
    handle: Text;
    left_out: Problem | null;
    cursor: string;
  };
  type AuditRow = {
    id: string;
    at: string;
    what: Text;
    topic: string;
    partition: number;
    key: Text;
    workflow: Text;
    step: Text;
    detail: Text;
    actor: Text;
    reason: Text;
    second_person: Text;
    accepted_risk: boolean | null;
    in_bulk: boolean | null;
  };
  type ItemResult = { key: string; outcome: string; problem: Problem | null };
}
