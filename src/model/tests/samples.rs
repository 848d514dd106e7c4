//! What the frozen journal says: every entry, every stored enum's every value, and every field.

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use crate::model::*;

pub const JOURNAL: JournalId = JournalId { generation: 2, random: 0x0123_4567_89ab_cdef };
const AT_MS: i64 = 1_800_000_000_000;

pub fn record() -> Record {
    Record {
        topic: "orders".into(),
        partition: 3,
        offset: 11,
        timestamp_ms: Some(AT_MS),
        key: Some("order-7".into()),
        headers: [("id".into(), Some("1".into())), ("empty".into(), None)].into(),
        value: Some(b"\xff{}"[..].into()),
    }
}

pub fn request() -> Request {
    let headers = vec![("content-type".into(), "application/json".into())];
    Request { key: "k".into(), method: "POST".into(), path: "/charges".into(), headers, body: "{}".into() }
}

pub fn bodies() -> [bytes::Bytes; 3] {
    [record().to_body(), request().to_body(), excerpt_to_body(OperationKey([1; 16]), 1, b"busy")]
}

fn body(index: usize) -> BodyRef {
    BodyRef { digest: Digest::of(&bodies()[index]), size: bodies()[index].len() as u64 }
}

fn terms(contract: Contract) -> Terms {
    Terms { target: "billing".into(), address: "address".into(), contract, timeout_ms: 10_000 }
}

fn keyed() -> Terms {
    terms(Contract::Key { header: "Idempotency-Key".into(), window_ms: 86_400_000 })
}

fn problem() -> Problem {
    Problem::new(Code::Uncertain, "look at the target")
}

fn act() -> AdminAction {
    AdminAction { what: "erase".into(), actor: "operator".into(), reason: "asked".into(), at_ms: AT_MS + 1 }
}

fn decision(action: Action) -> Decision {
    Decision {
        action,
        actor: "operator".into(),
        reason: "checked".into(),
        at_ms: AT_MS + 2,
        attempt: 1,
        overrules: None,
        outputs: None,
        replaced: None,
        seconder: None,
        accepted_risk: None,
        in_bulk: None,
    }
}

fn tally() -> Tally {
    Tally { records: 6, duplicates: 1, skipped: BTreeMap::from([("heartbeat".into(), 2)]) }
}

fn binding() -> SourceBinding {
    SourceBinding {
        cluster: Some("cluster".into()),
        partitions: 4,
        key_encoding: Some("plain".into()),
        origin: Origin { subscription: vec!["^orders".into()], topics: vec![u64::MAX] },
        cutover: Some(Cutover { first_offset: 5, backlog_end: 8, log_cut_ms: Some(AT_MS - 3) }),
        lost: Some(LostStretch { since_ms: AT_MS - 9, until_ms: AT_MS - 8, until_offset: 7 }),
        paused: Some(Problem::new(Code::BadRecords, "paused")),
        closed: Some(Problem::new("MOVED".into(), "closed")),
        pauses: None,
        names: None,
        needs_import: None,
        lone_key: None,
        seen_types: None,
    }
}

fn meta() -> ShardMeta {
    ShardMeta {
        binding: SourceBinding { partitions: 4, ..SourceBinding::default() },
        next_number: 1,
        read: 10,
        last_record: Some((9, Digest([9; 16]))),
        totals: Totals {
            tally: tally(),
            events: 20,
            conflicts: 30,
            invalid: 40,
            attempts: 50,
            unmatched: BTreeMap::from([("Viewed".into(), 3)]),
            operations: OperationState::iter()
                .filter(|state| *state <= OperationState::Compensated)
                .zip(100..)
                .collect(),
        },
        clock_ms: AT_MS - 1,
        segment: 5,
        bases: vec![(4, AT_MS - 100)],
        first_segment: 4,
        horizon_ms: Some(AT_MS - 500),
        before_start_ms: Some((AT_MS - 700, AT_MS - 600)),
        acts: vec![act()],
    }
}

fn event(number: u64) -> EventState {
    EventState {
        offset: Some(10 + number as i64),
        id: Some(EventId::new("orders", &number.to_string())),
        digest: Some(Digest([number as u8; 16])),
        key: Some(77),
        placement: Some(88),
        created_ms: Some(AT_MS - 50),
        kind: Some("OrderPaid".into()),
        record: RecordLocation::Source,
        operations: vec![Operation::pending(OperationKey([number as u8; 16]), Some(Version::of("old")), 0)],
        ..EventState::blank(number, Classification::Matched, AT_MS)
    }
}

fn operation_with_every_field() -> Operation {
    let attempt = |(verdict, number)| Attempt {
        number,
        at_ms: AT_MS + 3,
        terms: keyed().version(),
        verdict: Some(verdict),
        status: Some(503),
        took_ms: Some(12),
        cause: Some("reset".into()),
        excerpt: Some(body(2)),
    };
    let actions = [Action::Confirm, Action::Retry, Action::Cancel, Action::Accept, Action::Dismiss];
    Operation {
        item: None,
        batch: None,
        on_failure: None,
        case: None,
        intent: None,
        identity: None,
        gives_way_to: None,
        key: OperationKey([6; 16]),
        workflow: Some(Version::of("old")),
        step: 2,
        generation: 3,
        state: OperationState::Held,
        request: Some(request().digest()),
        attempts: Verdict::ALL.into_iter().zip(1..).map(attempt).collect(),
        decisions: actions.map(decision).into(),
        provider_id: Some("ch_6".into()),
        outputs: Some(vec![("id".into(), "6".into())]),
        claim: Some(OpenClaim { epoch: 1, send_within_ms: 3_000, key_expires_ms: Some(AT_MS + 4) }),
        parked_request: Some(body(1)),
        budget: Some(Budget { attempts: 5, time_ms: 900 }),
        due_ms: Some(AT_MS + 5),
        doubt: Some(Doubt {
            since_ms: AT_MS + 6,
            terms: keyed().version(),
            key_expires_ms: Some(AT_MS + 7),
            caution: None,
        }),
        late_arrival_wait_ms: Some(13_000),
        problem: Some(Box::new(problem())),
        look: None,
        confirmation: None,
        run: None,
        undo_key: None,
        undoes: None,
    }
}

/// What lookups, confirmations and the further contracts store. They are frozen apart from the journal.
pub fn evidence() -> Vec<Entry> {
    let slot = Slot { event: 1, operation: 0 };
    let details =
        || Details { provider_id: Some("ch_1".into()), outputs: Some(vec![("id".into(), "1".into())]) };
    let look =
        |finding| Look { finding, at_ms: AT_MS, attempt: 2, spent: 3, cause: Some("status 500".into()) };
    let confirmation =
        Confirmation { succeeded: true, at_ms: AT_MS + 1, attempt: 2, webhook: "stripe".into() };
    let caution = Some(Caution { no_resend: false, may_land_later: true });
    let mut operation = operation_with_every_field();
    operation.doubt = operation.doubt.map(|doubt| Doubt { caution, ..doubt });
    (operation.look, operation.confirmation) =
        (Some(look(Finding::Absent).into()), Some(confirmation.clone().into()));
    let (status, took_ms, provider_id, outputs, cause, excerpt) = Default::default();
    let outcome = Outcome {
        attempt: 1,
        verdict: Verdict::Unknown,
        status,
        took_ms,
        provider_id,
        outputs,
        cause,
        excerpt,
        caution,
    };
    let next = || Next { due_ms: Some(AT_MS + 2), ..Next::state(OperationState::Awaiting) };
    let contracts = [
        Contract::QuotedKey { header: "Idempotency-Key".into(), window_ms: 1 },
        Contract::BodyKey { field: "idempotency_key".into(), window_ms: 2 },
        Contract::Conditional { expects_412: true },
        Contract::Transactional { table: "oncebox_operations".into(), window_ms: 3 },
    ];
    let mut entries: Vec<_> = contracts.into_iter().map(|contract| Entry::Target(terms(contract))).collect();
    entries.extend(Finding::ALL.map(|finding| Entry::Look {
        slot,
        look: look(finding),
        details: details(),
        next: next(),
    }));
    entries.extend([
        Entry::Confirm { slot, confirmation, details: details(), next: Some(next()) },
        Entry::Outcome { slot, outcome, next: next() },
        Entry::Carry(Box::new(EventState { operations: vec![operation], ..event(7) })),
    ]);
    entries
}

/// What runs of several steps, memos and approvals store. They too are frozen apart.
pub fn runs() -> Vec<Entry> {
    let (slot, workflow) = (Slot { event: 1, operation: 0 }, Version(9));
    let step = |key| Operation::pending(OperationKey([key; 16]), Some(workflow), 0);
    let undo = Operation { run: Some(1), undo_key: Some(OperationKey([5; 16])), undoes: Some(0), ..step(4) };
    let backfilled = EventState {
        operations: vec![step(6), undo],
        ..EventState::blank(8, Classification::Backfilled, AT_MS)
    };
    let memo = |number, classification| {
        let (version, previous) = (Some("7".into()), Some("5".into()));
        let (holder, operation) = (EventId::Uuid([2; 16]), OperationKey([3; 16]));
        let memo = Memo { holder, operation, version, previous, has_no_unlisted_successor: None };
        let id = Some(EventId::new("", "\0memo"));
        Entry::Carry(Box::new(EventState {
            id,
            memo: Some(memo.into()),
            ..EventState::blank(number, classification, AT_MS)
        }))
    };
    let decide = |action| {
        let id = |json: &str| Some(vec![("id".into(), json.into())]);
        let decision = Decision {
            overrules: Some(Code::LateEvent),
            outputs: id("2"),
            replaced: id("1"),
            ..decision(action)
        };
        Entry::Decide { slot, decision, state: OperationState::Failed, provider_id: None }
    };
    let doubt = Doubt { since_ms: AT_MS, terms: workflow, key_expires_ms: Some(AT_MS + 1), caution: None };
    let mut entries = vec![
        Entry::Propose { slot, request: Digest([1; 16]), next: Next::held(problem()) },
        Entry::Adopt { slot, workflow },
        Entry::Suspect { slot, doubt },
        Entry::Carry(Box::new(backfilled)),
        memo(9, Classification::Identity),
        memo(10, Classification::LastVersion),
    ];
    entries.extend([Action::Approve, Action::Reject, Action::Compensate, Action::Correct].map(decide));
    entries
}

/// What people's notes, corrections and pauses store, and counts of duplicates.
pub fn cases() -> Vec<Entry> {
    let (slot, key) = (Slot { event: 1, operation: 0 }, |byte| OperationKey([byte; 16]));
    let body = Some(BodyRef { digest: Digest([7; 16]), size: 70 });
    let (actor, reason, detail) = ("operator".to_owned(), "checked".to_owned(), Some("correct".into()));
    let seconder = Some(Box::new(Seconder { actor: "another".into(), reason: reason.clone() }));
    let note = Note { kind: Note::REQUEST.into(), actor, reason, at_ms: AT_MS, attempt: 1, detail, body };
    let case = Case {
        assignee: Some("billing".into()),
        held_ms: Some(AT_MS - 1),
        notes: vec![note.clone()],
        request: Some(note.clone().into()),
        advice: Some(Note { kind: Note::ADVICE.into(), ..note.clone() }.into()),
        corrects: Some(key(1)),
        corrected_by: Some(key(3)),
        fields: body,
    };
    let decision =
        Decision { seconder, accepted_risk: Some(true), in_bulk: Some(true), ..decision(Action::Correct) };
    let operation = Operation {
        case: Some(case.into()),
        decisions: vec![decision],
        ..Operation::pending(key(2), None, 1)
    };
    let event =
        EventState { operations: vec![operation], ..EventState::blank(1, Classification::Matched, AT_MS) };
    let pause = |scope| Pause { scope, name: "billing".into(), act: act() };
    let pauses = Some([PauseScope::Target, PauseScope::Workflow, PauseScope::Shard].map(pause).into());
    vec![
        Entry::Move { slot, next: Next::held(problem()), note: Some(note.into()) },
        Entry::Replace { old: 1, event: event.into() },
        Entry::SourceBinding(SourceBinding { pauses, ..binding() }.into()),
        Entry::Read { next_offset: 20, tally: tally(), last_record: None, copies: Some(vec![1, 300]) },
    ]
}

/// The first owner's entries, and then its successor's.
pub fn entries() -> [Vec<Entry>; 3] {
    use Classification::*;
    let slot = |event| Slot { event, operation: 0 };
    let claim = |event| Entry::Claim {
        slot: slot(event),
        terms: keyed().version(),
        request: request().digest(),
        claim: OpenClaim { epoch: 1, send_within_ms: 3_000, key_expires_ms: Some(AT_MS + 86_400_000) },
    };
    let unknown = Outcome {
        attempt: 1,
        verdict: Verdict::Unknown,
        status: Some(503),
        took_ms: Some(12),
        provider_id: None,
        outputs: None,
        cause: Some("reset".into()),
        excerpt: Some(body(2)),
        caution: None,
    };
    let (provider_id, outputs) = (Some("ch_2".into()), Some(vec![("id".into(), "\"ch_2\"".into())]));
    let done = Outcome { verdict: Verdict::Done, status: Some(201), provider_id, outputs, ..unknown.clone() };
    let (due_ms, budget) = (Some(AT_MS + 200), Some(Budget { attempts: 1, time_ms: 212 }));
    let first_owner = vec![
        Entry::Clock(AT_MS),
        Entry::Workflow("old".into()),
        Entry::Target(keyed()),
        Entry::Target(terms(Contract::Natural)),
        Entry::Target(terms(Contract::None)),
        Entry::Begin(Box::new(event(1))),
        Entry::Begin(Box::new(EventState { id: Some(EventId::Uuid([2; 16])), ..event(2) })),
        Entry::Begin(Box::new(event(3))),
        Entry::Begin(Box::new(EventState {
            classification: Invalid,
            record: RecordLocation::Parked(body(0)),
            ..event(4)
        })),
        claim(1),
        claim(2),
        Entry::Outcome {
            slot: slot(1),
            outcome: unknown,
            next: Next { due_ms, budget, ..Next::state(OperationState::Uncertain) },
        },
        Entry::Outcome { slot: slot(2), outcome: done, next: Next::state(OperationState::Succeeded) },
        Entry::Park { event: 1, record: RecordLocation::Parked(body(0)) },
        Entry::ParkRequest { slot: slot(1), body: body(1) },
        Entry::Read {
            next_offset: 20,
            tally: tally(),
            last_record: Some((19, Digest([19; 16]))),
            copies: None,
        },
    ];
    let carried = EventState {
        record: RecordLocation::Erased,
        operations: vec![operation_with_every_field()],
        ..event(6)
    };
    let mut successor = vec![
        Entry::Clock(AT_MS + 1_000),
        Entry::Workflow("new".into()),
        Entry::Rebind { from: Version::of("old"), to: Version::of("new") },
        Entry::Move { slot: slot(1), next: Next::held(problem()), note: None },
        Entry::LateArrivalWaitOver(slot(1)),
        Entry::Replace { old: 4, event: Box::new(EventState { record: RecordLocation::Gone, ..event(5) }) },
        Entry::Decide {
            slot: slot(5),
            decision: decision(Action::Confirm),
            state: OperationState::Succeeded,
            provider_id: Some("ch_5".into()),
        },
        Entry::SourceBinding(Box::new(binding())),
        Entry::AdminAction(act()),
        Entry::Carry(Box::new(carried)),
        Entry::Forget { first_segment: 5, horizon_ms: Some(AT_MS - 400) },
    ];
    let classifications = [Unmatched, BeforeStart, Imported, Moved, Conflict, Expired].into_iter().zip(7..);
    successor.extend(classifications.map(|(classification, number)| {
        Entry::Carry(Box::new(EventState::blank(number, classification, AT_MS)))
    }));
    [vec![Entry::Base(Box::new(meta())), Entry::BaseEnd], first_owner, successor]
}

/// A first record, its owner's write, another owner's `Open`, and that one's write.
pub fn journal() -> Vec<(Header, Vec<Entry>)> {
    let [base, first_owner, successor] = entries();
    let owner = |address: &str| Some(Owner { address: address.into(), cluster: Some("cluster".into()) });
    let (mut link, mut journal) = (Digest::default(), Vec::new());
    let records = [
        (1, owner("http://a"), base),
        (1, None, first_owner),
        (2, owner("http://b"), Vec::new()),
        (2, None, successor),
    ];
    for ((epoch, open, entries), sequence) in records.into_iter().zip(1..) {
        let (previous, base) = (open.is_none().then_some(link), (sequence == 1).then_some(5));
        let header =
            Header { journal: JOURNAL, epoch, sequence, confirmed: sequence - 1, previous, base, open };
        let digest = Digest::of(&write(&header, &entries));
        link = if header.open.is_some() { Digest::of_fields([&link.0[..], &digest.0]) } else { digest };
        journal.push((header, entries));
    }
    journal
}

/// A record of format 1, from which format 2 differs only in its number while nothing new is used.
pub fn write(header: &Header, entries: &[Entry]) -> bytes::Bytes {
    let record = Frame::write(header, &entries.iter().flat_map(to_cbor).collect::<Vec<u8>>());
    [b"OBJ\x01", record.strip_prefix(b"OBJ\x02").unwrap()].concat().into()
}
