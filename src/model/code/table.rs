//! Every error code, with its section and its text in `docs/reference/errors.md`.
//!
//! Journals store the quoted names and scripts match on them, so a name never changes. The comment above a
//! code gives the cause and what to do, and its links start from `docs/reference/`. After an edit, run
//! `ONCEBOX_REWRITE=1 cargo test --lib model::code`.

use super::{Section, UnknownCode};

codes! {
    ShardStopped {
        /// A topic has records but no journal. Set `kafka.start` for a first start, or else run
        /// `repair start`.
        StartUnstated = "START_UNSTATED",
        /// Another `name` has a journal for the topic. Put `name` back, or set `kafka.alongside: true` and a
        /// separate `data_dir`.
        AnotherDeployment = "ANOTHER_DEPLOYMENT",
        /// Kafka dropped records before they were handled. Run `repair accept-gap`, then have the connector
        /// send the rows again.
        SourceGap = "SOURCE_GAP",
        /// The topic was recreated, or lost its tail. Run `repair move --topic T --to earliest`, which
        /// repeats no known event.
        SourceChanged = "SOURCE_CHANGED",
        /// Compaction can drop the topic's unread events. Set `cleanup.policy=delete`, or
        /// [accept the risk](../sources/kafka.md#a-compacted-source).
        SourceCompacted = "SOURCE_COMPACTED",
        /// A batch cannot be read. Make a sound replica the leader, or run the message's `repair move`.
        SourceDamaged = "SOURCE_DAMAGED",
        /// A journal for files meets Kafka, or the reverse. Use another `data_dir`, and `import` the done
        /// IDs.
        SourceKindChanged = "SOURCE_KIND_CHANGED",
        /// A rename in the config could repeat effects. Keep the old name as `id`, or
        /// [say what you mean](../operate/renaming.md).
        ChangeUnclear = "CHANGE_UNCLEAR",
        /// Events have no creation time, and Kafka dropped records before the cut-over.
        /// [Import](../operate/migrate.md#importing-done-ids) the done IDs, or set `retention.outbox_purged`.
        CutoverUnprotected = "CUTOVER_UNPROTECTED",
        /// The topic's number of partitions has changed. Run [`migrate --topic T`](../operate/migrate.md).
        PartitionsChanged = "PARTITIONS_CHANGED",
        /// The latest Kafka keys are encoded differently from earlier ones. Run
        /// [`migrate --topic T`](../operate/migrate.md).
        KeyEncodingChanged = "KEY_ENCODING_CHANGED",
        /// A new topic's first events have the serial IDs and payloads of another topic's. Run
        /// [`migrate --topic NEW --from OLD`](../operate/migrate.md), or add `topic=NEW` to `changes.new`.
        RouteChanged = "ROUTE_CHANGED",
        /// The journal was written for another Kafka cluster. Check `kafka.brokers`, or run
        /// [`recover`](../operate/migrate.md#after-a-failover-to-a-mirrored-cluster).
        ClusterChanged = "CLUSTER_CHANGED",
        /// The journal once existed, but is empty. Restore it, or run `repair new-journal`; if you edited
        /// `journal`, run `migrate --journal`.
        JournalMissing = "JOURNAL_MISSING",
        /// The ledger or the consumer group knows another journal. Restore that one, or run
        /// `repair new-journal`.
        JournalDiffers = "JOURNAL_DIFFERS",
        /// The journal has lost its latest records. Restore it, or run `repair new-journal`.
        JournalBehind = "JOURNAL_BEHIND",
        /// Something other than Oncebox deleted the journal's start. Restore it, or run `repair new-journal`.
        JournalTruncated = "JOURNAL_TRUNCATED",
        /// A journal record is unreadable, foreign or missing. Restore the journal, or run
        /// `repair new-journal`.
        JournalDamaged = "JOURNAL_DAMAGED",
        /// A later release has written to the journal. Run that release, or `repair new-journal`.
        JournalVersion = "JOURNAL_VERSION",
        /// The journal topic's [settings](../sources/kafka.md) could lose records. Run `repair topic`; more
        /// replicas need a partition reassignment.
        JournalTopicUnsafe = "JOURNAL_TOPIC_UNSAFE",
        /// Kafka would not create the journal's topic. Create it as the message says, or set
        /// `journal: local`.
        JournalTopicRefused = "JOURNAL_TOPIC_REFUSED",
        /// `migrate --journal` has moved the journal. Set `journal` to the other kind.
        JournalMoved = "JOURNAL_MOVED",
        /// `migrate --from` has moved the topic's events. Delete the topic, or remove it from `kafka.topics`.
        RouteMoved = "ROUTE_MOVED",
        /// A `migrate`, `recover` or `repair` was cut short. Run it again.
        MoveUnfinished = "MOVE_UNFINISHED",
        /// The journal is a backup. Run [`recover`](../operate/migrate.md#backup).
        Backup = "BACKUP",
        /// The data directory's volume is full. Free some space.
        DiskFull = "DISK_FULL",
        /// The data directory cannot be used. Check its volume and permissions, and the [limit on open files](../operate/running.md#connections-and-open-files).
        DiskFailed = "DISK_FAILED",
        /// Oncebox has a bug. Report it, with the log.
        InternalError = "INTERNAL_ERROR",
    }

    Waiting {
        /// A person has paused a target, workflow or shard. Run `resume`.
        Paused = "PAUSED",
        /// The shard stopped reading, because 20 records in a row were held. Fix the cause, then `resume`.
        BadRecords = "BAD_RECORDS",
        /// The shard stopped reading at `limits.parked_total` or `limits.parked`. Resolve holds, mend the target, or raise the limit.
        ParkingFull = "PARKING_FULL",
        /// The target keeps failing, so calls wait while it is [probed](../build/flow.md#outages-and-bad-keys). Mend it;
        /// `resume` ends the pause at once.
        TargetPaused = "TARGET_PAUSED",
        /// The workflow's requests keep being rejected, so few are tried. Mend the template or target, then
        /// `resume`.
        WorkflowPaused = "WORKFLOW_PAUSED",
        /// An unfinished run has the same business identity. This run waits for it.
        IdentityInUse = "IDENTITY_IN_USE",
        /// The instance has yet to read another shard's journal, so new events wait. If it lasts, see why Kafka does not
        /// serve the journal that the message names.
        CatchingUp = "CATCHING_UP",
        /// The schema registry does not answer. The shard waits until it does.
        RegistryUnavailable = "REGISTRY_UNAVAILABLE",
        /// The schema registry refuses the request, so the shard waits. Check `registry.auth`, `tls`, `url`
        /// and `api`.
        RegistryRefused = "REGISTRY_REFUSED",
        /// Kafka did not answer. Nothing is lost, and the shard opens again.
        KafkaUnavailable = "KAFKA_UNAVAILABLE",
        /// An erasure is replacing the journal with a copy. If this lasts, run `erase` again.
        JournalRewritten = "JOURNAL_REWRITTEN",
        /// Another instance has taken the shard, and continues its work.
        Fenced = "FENCED",
        /// The ledger cannot be trusted. Oncebox rebuilds it from the journal. If sled hangs in it for 20 s,
        /// Oncebox exits with 1, and the next start rebuilds it. If a command gives this while no
        /// instance runs and the journal is whole, delete `<data_dir>/ledger`, and run the command again.
        LedgerDamaged = "LEDGER_DAMAGED",
    }

    Held {
        /// The call may have happened, and no contract makes a resend safe. Check the target, then `confirm`
        /// or `retry --accept-risk`.
        Uncertain = "UNCERTAIN",
        /// A lookup proved that the call did not happen. You can safely `retry`.
        ProvedAbsent = "PROVED_ABSENT",
        /// The lookup before the first send could not tell. Check the target, then `confirm` or `retry`.
        LookupFailed = "LOOKUP_FAILED",
        /// The target accepted the call, but no [webhook](../build/webhooks.md) came in time. Check the
        /// target, then `confirm`.
        ConfirmationOverdue = "CONFIRMATION_OVERDUE",
        /// A webhook says that the call failed. Either `cancel`, or mend the cause and `retry`.
        ConfirmedFailed = "CONFIRMED_FAILED",
        /// The target refused the request. Either `correct` it, `cancel` it, or mend the config and `replay`.
        Rejected = "REJECTED",
        /// The target refused the credentials. Mend them, then `retry`.
        Unauthorised = "UNAUTHORISED",
        /// The attempts or the deadline ran out. Mend the cause, then `retry`.
        RetriesExhausted = "RETRIES_EXHAUSTED",
        /// The step waits for a person to `approve` or `reject` it.
        ApprovalRequired = "APPROVAL_REQUIRED",
        /// A person used `hold`. Use `release` to let it go on.
        HeldByPerson = "HELD_BY_PERSON",
        /// A known event ID came again with different content, and was not run. Either `dismiss` or `accept`
        /// it.
        Conflict = "CONFLICT",
        /// An unknown event is older than the receipts kept, so it may have run. Either `dismiss` or `accept`
        /// it.
        BeforeHorizon = "BEFORE_HORIZON",
        /// A webhook's signed body came before under another ID. Either `dismiss` or `accept` it.
        SameBody = "SAME_BODY",
        /// Another event has already made this effect, so this one is skipped.
        SameIdentity = "SAME_IDENTITY",
        /// Another shard has run this workflow for the same event, so this copy is skipped.
        SameEvent = "SAME_EVENT",
        /// Two shards have both begun to call this event or identity. Look at both, then `cancel` or `retry` this one.
        CalledTwice = "CALLED_TWICE",
        /// An event with the same business identity differed or did not complete. Either `dismiss` or
        /// `accept` this one.
        IdentityConflict = "IDENTITY_CONFLICT",
        /// The event is too old for `version` or `max_age`. Either `cancel`, or `retry` to send it anyway.
        LateEvent = "LATE_EVENT",
        /// A later event matched the wait's `unless`, so the rest of the run is skipped.
        WaitCancelled = "WAIT_CANCELLED",
        /// A wait's time cannot be read or is over 730 days away, or its event has no Kafka key for `unless`. Mend the
        /// config and `retry`, `release` it to go on now, or `cancel`.
        WaitInvalid = "WAIT_INVALID",
        /// `for_each` gives no list, too many items, two items with one `key`, or another list than before. Mend the
        /// config and `retry`, `correct` the payload, or end the run.
        ListInvalid = "LIST_INVALID",
        /// A batch in doubt has lost a member or no longer has the same bytes, so it is not sent again. Look at the
        /// target, then `confirm` or `retry`.
        BatchChanged = "BATCH_CHANGED",
        /// The precondition's answer was no. Either `cancel`, or `retry` to send anyway.
        PreconditionFailed = "PRECONDITION_FAILED",
        /// The precondition gave no answer. Mend its request, then `retry`.
        PreconditionUnknown = "PRECONDITION_UNKNOWN",
        /// Under `recognition: partition`, the record has no Kafka key, so a copy could run on another shard. Give events one; `retry` sends
        /// this event.
        KeyMissing = "KEY_MISSING",
        /// Under `recognition: partition`, the Kafka key is encoded unlike the topic's others. If the converter changed,
        /// [`migrate`](../operate/migrate.md#one-odd-key) before you `retry`.
        KeyUnusual = "KEY_UNUSUAL",
        /// The record can no longer be read. The operation goes on when another copy arrives.
        RecordMissing = "RECORD_MISSING",
        /// The record was erased. Either `confirm` or `cancel`.
        RecordErased = "RECORD_ERASED",
        /// The record no longer decodes to the same event. Restore the `decode` and `limits` settings, then
        /// `retry`.
        RecordChanged = "RECORD_CHANGED",
        /// A request no longer renders as first sent. Restore the environment and `retry`, or check the
        /// target and `confirm` or `correct`.
        RequestChanged = "REQUEST_CHANGED",
        /// The corrected fields are no longer stored. Use `correct` again, with all of them.
        CorrectionLost = "CORRECTION_LOST",
        /// The target has left the config, or changed its type. Put it back, then `retry`.
        TargetMissing = "TARGET_MISSING",
        /// The journal lacks the operation's workflow. Either `confirm` or `cancel`.
        DefinitionMissing = "DEFINITION_MISSING",
        /// A later release stored the operation's workflow. Run that release.
        DefinitionUnreadable = "DEFINITION_UNREADABLE",
    }

    Workflow {
        /// The event's type looks like a misspelling of one in `match.type`. Correct either.
        TypeMisspelt = "TYPE_MISSPELT",
        /// The event's topic looks like a misspelling of a `match.topic`. Correct the config.
        TopicMisspelt = "TOPIC_MISSPELT",
        /// `match.type` met an event with no type. Set `decode.type`, or the connector's
        /// `table.fields.additional.placement`.
        EventTypeMissing = "EVENT_TYPE_MISSING",
        /// The workflow has a `max_age`, but the event has no creation time.
        EventTimeMissing = "EVENT_TIME_MISSING",
        /// The payload fails the workflow's `schema` at the place named.
        SchemaInvalid = "SCHEMA_INVALID",
        /// A value in the business identity is empty, or a part is over 1 KiB.
        IdentityInvalid = "IDENTITY_INVALID",
        /// The event has no Kafka key, or its version is neither an integer nor a time.
        VersionInvalid = "VERSION_INVALID",
        /// A template reads an absent field or output. Correct the name, or use `default`.
        TemplateFieldMissing = "TEMPLATE_FIELD_MISSING",
        /// A value has the [wrong type](../build/templates.md#numbers), is null inside text, or does not suit
        /// its filter.
        TemplateFailed = "TEMPLATE_FAILED",
        /// A template does too much work, or makes too much output.
        TemplateLimit = "TEMPLATE_LIMIT",
        /// A [`key` or `identity`](../build/templates.md#keys-and-identities) computes another number than
        /// release 0.1 did.
        TemplateKeyChanged = "TEMPLATE_KEY_CHANGED",
        /// The request cannot be sent as rendered. Check the fields that its template reads.
        RequestInvalid = "REQUEST_INVALID",
    }

    Record {
        /// The record has no event ID. Use the outbox router, or set `decode.id`.
        EventIdMissing = "EVENT_ID_MISSING",
        /// The ID is over 512 bytes. Point `table.field.event.id` at the primary key.
        EventIdTooLong = "EVENT_ID_TOO_LONG",
        /// The ID is neither plain text nor a number. Use the default `header.converter`, or
        /// `binary.handling.mode=base64`.
        EventIdUnusable = "EVENT_ID_UNUSABLE",
        /// A CloudEvent's ID is only a log position. Set `metadata.source=header` on the connector, or
        /// `decode.id`.
        EventIdGenerated = "EVENT_ID_GENERATED",
        /// The key holds a Java object's name in place of its value. Use `JsonConverter` for Kafka keys.
        KeyUnusable = "KEY_UNUSABLE",
        /// Debezium sent its placeholder for a missing column. Never update outbox rows, or set
        /// `REPLICA IDENTITY FULL`.
        ValueUnavailable = "VALUE_UNAVAILABLE",
        /// `StringConverter` wrote the value as `Struct{...}`. Use `JsonConverter`.
        ValueStruct = "VALUE_STRUCT",
        /// `StringConverter` lost a binary payload. Use `BinaryDataConverter`.
        ValueByteBuffer = "VALUE_BYTE_BUFFER",
        /// The value is Avro or Protobuf. [Set `registry.url`](../sources/registry.md), then `retry`.
        ValueRegistryFramed = "VALUE_REGISTRY_FRAMED",
        /// A change has an unknown `op`, or no row. Check the connector's `transforms`.
        ChangeUnreadable = "CHANGE_UNREADABLE",
        /// An outbox message is not a JSON object. Emit one with `id` and `payload`.
        MessageUnreadable = "MESSAGE_UNREADABLE",
        /// The value does not fit `decode.shape`. Correct or remove that setting.
        ShapeMismatch = "SHAPE_MISMATCH",
        /// The value could be an envelope or the payload. Set `decode.shape`, then `retry`.
        ShapeAmbiguous = "SHAPE_AMBIGUOUS",
        /// A field named under `decode` is absent. Correct the name, or have the connector send it.
        FieldMissing = "FIELD_MISSING",
        /// The event's type is not text, or its time is not a time. Name another column.
        FieldUnreadable = "FIELD_UNREADABLE",
        /// The record is over `limits.record`. Raise it, or shrink the row.
        RecordTooLarge = "RECORD_TOO_LARGE",
        /// The JSON is deeper than `limits.json_depth`. Raise it, or flatten the payload.
        JsonTooDeep = "JSON_TOO_DEEP",
        /// A file's entry is not a record. Correct the line named.
        LineUnreadable = "LINE_UNREADABLE",
        /// Neither the registry nor a file has the record's schema. Provide it, then `retry`.
        SchemaUnknown = "SCHEMA_UNKNOWN",
        /// The record's schema is invalid or too large. Give a file for its ID, then `retry`.
        SchemaUnusable = "SCHEMA_UNUSABLE",
        /// The bytes do not fit their schema. Check `registry.url`, `id` and `id_bytes`, then `retry`.
        SchemaMismatch = "SCHEMA_MISMATCH",
    }

    Config {
        /// The file cannot be opened. Check `-c`, or run `oncebox init`.
        ConfigUnreadable = "CONFIG_UNREADABLE",
        /// The file is not valid YAML, or repeats a setting.
        ConfigSyntax = "CONFIG_SYNTAX",
        /// A setting is unknown, missing or wrong.
        ConfigInvalid = "CONFIG_INVALID",
        /// A template has bad syntax, or an unknown variable, filter or test.
        ConfigTemplate = "CONFIG_TEMPLATE",
        /// A `${VAR}` in the file, or in an unfinished run's workflow, is unset. Set it.
        ConfigEnvMissing = "CONFIG_ENV_MISSING",
        /// A Kafka property would break a guarantee. Remove it.
        ConfigUnsafeProperty = "CONFIG_UNSAFE_PROPERTY",
        /// The file is over a limit. Shorten it.
        ConfigTooLarge = "CONFIG_TOO_LARGE",
        /// A secret's variable or file is absent or empty. Provide it.
        SecretMissing = "SECRET_MISSING",
        /// A secret holds a line break, or has the wrong form for its setting.
        SecretInvalid = "SECRET_INVALID",
        /// Two API tokens are the same, or one is not a line of ASCII.
        TokenUnusable = "TOKEN_UNUSABLE",
        /// A target's `tls` file is unusable, or the host has no CA certificates.
        TargetUnusable = "TARGET_UNUSABLE",
        /// librdkafka refuses one of `kafka.properties`.
        KafkaSetting = "KAFKA_SETTING",
        /// The new config cannot be used, so the old one stays. Mend it, and reload again.
        ReloadInvalid = "RELOAD_INVALID",
        /// The new config changes a setting that only a start reads. Restart the instance.
        ReloadNeedsRestart = "RELOAD_NEEDS_RESTART",
    }

    Start {
        /// No broker answered in time. Check `kafka.brokers`, and whether the port needs TLS or a login.
        BrokerUnreachable = "BROKER_UNREACHABLE",
        /// The broker refuses the password or token.
        KafkaLoginRefused = "KAFKA_LOGIN_REFUSED",
        /// The broker does not offer the SASL mechanism. Choose one that the message lists.
        KafkaMechanismRefused = "KAFKA_MECHANISM_REFUSED",
        /// Kafka's token endpoint failed, or the token has expired.
        KafkaTokenUnavailable = "KAFKA_TOKEN_UNAVAILABLE",
        /// AWS's credential chain gave no credentials. Give the process a role, a profile or the `AWS_*` variables.
        AwsCredentialsUnavailable = "AWS_CREDENTIALS_UNAVAILABLE",
        /// The broker's certificate is from an unknown CA, has expired, or names another host.
        KafkaBrokerUntrusted = "KAFKA_BROKER_UNTRUSTED",
        /// The broker wants a client certificate, or does not trust this one.
        KafkaCertificateRefused = "KAFKA_CERTIFICATE_REFUSED",
        /// The broker's port takes no login, or expects TLS.
        KafkaProtocolMismatch = "KAFKA_PROTOCOL_MISMATCH",
        /// Kafka denies access. Grant the [ACLs](../sources/kafka.md#the-least-acls) that the message lists.
        KafkaAclMissing = "KAFKA_ACL_MISSING",
        /// Kafka would not create the inbound topic. Create it as the message says.
        InboundTopicRefused = "INBOUND_TOPIC_REFUSED",
        /// Two processes have the same `group.instance.id`. Give each its own.
        InstanceIdTaken = "INSTANCE_ID_TAKEN",
        /// The consumer group refuses this member for good. Check the group protocol and ACLs.
        GroupRefused = "GROUP_REFUSED",
        /// Another process is using the data directory.
        DataDirLocked = "DATA_DIR_LOCKED",
        /// Another process has the port of `listen` or `webhooks.listen`.
        PortTaken = "PORT_TAKEN",
        /// The address of `listen` or `webhooks.listen` cannot be bound, or the limit on open files keeps callers waiting.
        CannotListen = "CANNOT_LISTEN",
        /// There is nothing to read. Add a `kafka` section, or pass `--from FILE`.
        NoSource = "NO_SOURCE",
        /// `--from` would not see the receipts of a journal in Kafka.
        FileBesideKafka = "FILE_BESIDE_KAFKA",
        /// The input files name more than 256 topics.
        TooManyTopics = "TOO_MANY_TOPICS",
        /// The program has not [registered](../build/library.md) a target of `type: effect`.
        EffectNotRegistered = "EFFECT_NOT_REGISTERED",
        /// The process ran a second `App`. Run only one.
        AlreadyStarted = "ALREADY_STARTED",
    }

    Refusal {
        /// An argument or the body is missing or wrong.
        BadRequest = "BAD_REQUEST",
        /// The request has no known [token](../operate/access.md).
        TokenRequired = "TOKEN_REQUIRED",
        /// The caller lacks the role that this needs.
        RoleRequired = "ROLE_REQUIRED",
        /// The caller is another website, is another host while no token is configured, or is limited to
        /// other workflows.
        Forbidden = "FORBIDDEN",
        /// Only instances may use this route or header.
        InstancesOnly = "INSTANCES_ONLY",
        /// You made this request, so another person must second it.
        SecondPersonRequired = "SECOND_PERSON_REQUIRED",
        /// The field is not in `correctable`, or is part of the business identity.
        FieldNotCorrectable = "FIELD_NOT_CORRECTABLE",
        /// No operation, event, shard or endpoint has that name.
        NotFound = "NOT_FOUND",
        /// Nothing is served at this path.
        NoSuchRoute = "NO_SUCH_ROUTE",
        /// The path does not take this method.
        MethodNotAllowed = "METHOD_NOT_ALLOWED",
        /// The operation has changed since you looked. Look again.
        Stale = "STALE",
        /// The step may already have happened. Check the target before you pass `--accept-risk`.
        RiskNotAccepted = "RISK_NOT_ACCEPTED",
        /// The action does not fit the reason for the hold.
        WrongAction = "WRONG_ACTION",
        /// The decision needs a schema. Repeat it once the registry answers.
        SchemaNotLoaded = "SCHEMA_NOT_LOADED",
        /// The shard has no journal yet.
        NotStarted = "NOT_STARTED",
        /// Other bulk actions kept this one waiting. Send it again.
        BulkBusy = "BULK_BUSY",
        /// An instance lacks this version of the workflow. Reload it.
        WorkflowNotLoaded = "WORKFLOW_NOT_LOADED",
        /// The audit cursor is malformed.
        CursorInvalid = "CURSOR_INVALID",
        /// The audit cursor belongs to another deployment.
        CursorForeign = "CURSOR_FOREIGN",
        /// Retention removed rows ahead of the audit cursor. Pass `--accept-gap` to go on.
        CursorTrimmed = "CURSOR_TRIMMED",
        /// The audit cursor's journal was replaced. Pass `--accept-gap` to go on.
        CursorReplaced = "CURSOR_REPLACED",
        /// Another deployment answers at an instance's address.
        WrongDeployment = "WRONG_DEPLOYMENT",
        /// An instance or shard did not answer. If the change may count, look before you repeat it.
        Unavailable = "UNAVAILABLE",
        /// The config takes no [inbound events](../sources/inbound.md).
        InboundOff = "INBOUND_OFF",
        /// The inbound shard is paused, full or busy. Send the event again later.
        InboundFull = "INBOUND_FULL",
        /// The request has no `Idempotency-Key` header.
        IdempotencyKeyMissing = "IDEMPOTENCY_KEY_MISSING",
        /// The `Idempotency-Key` header is malformed.
        IdempotencyKeyInvalid = "IDEMPOTENCY_KEY_INVALID",
        /// The idempotency key already belongs to a different event.
        IdempotencyKeyReused = "IDEMPOTENCY_KEY_REUSED",
        /// Another submitter has used this idempotency key.
        IdempotencyKeyTaken = "IDEMPOTENCY_KEY_TAKEN",
        /// The event fails a schema or limit, or lacks what its workflow reads.
        EventRefused = "EVENT_REFUSED",
        /// The event's body broke off, or took over 10 s.
        EventIncomplete = "EVENT_INCOMPLETE",
        /// The event's body is over 1 MiB.
        EventTooLarge = "EVENT_TOO_LARGE",
        /// The webhook has no signature. Check the endpoint's `verify`.
        SignatureMissing = "SIGNATURE_MISSING",
        /// The signature does not fit the body. Check the secret.
        SignatureInvalid = "SIGNATURE_INVALID",
        /// The signature is too old, or was used before. Check the clocks.
        SignatureStale = "SIGNATURE_STALE",
        /// The webhook's body broke off, or took over 10 s.
        WebhookIncomplete = "WEBHOOK_INCOMPLETE",
        /// The webhook is over 1 MiB or 10,000 items.
        WebhookTooLarge = "WEBHOOK_TOO_LARGE",
        /// The webhook's JSON is deeper than `limits.json_depth`.
        WebhookTooDeep = "WEBHOOK_TOO_DEEP",
    }

    Command {
        /// The input file cannot be opened or read.
        FileUnreadable = "FILE_UNREADABLE",
        /// A signal ended the command early. Run it again.
        Interrupted = "INTERRUPTED",
        /// Some shards or operations were left out. Run the command again.
        Incomplete = "INCOMPLETE",
        /// `erase` found no event with that Kafka key or ID. Check the spelling.
        NothingMatches = "NOTHING_MATCHES",
        /// Instances are still running. Stop them first.
        GroupActive = "GROUP_ACTIVE",
        /// The [file of IDs](../operate/migrate.md#importing-done-ids) is unclear at the line named.
        ImportUnreadable = "IMPORT_UNREADABLE",
        /// The config has no workflow of that name.
        WorkflowUnknown = "WORKFLOW_UNKNOWN",
        /// The plan is unreadable, or is for another action. Save it again.
        PlanUnreadable = "PLAN_UNREADABLE",
        /// `--save` cannot write the plan.
        PlanUnwritable = "PLAN_UNWRITABLE",
        /// Some shards' audit rows could not be read. Run `audit` again.
        AuditIncomplete = "AUDIT_INCOMPLETE",
        /// The output or cursor file is unwritable, in use, or holds something else.
        AuditFileUnusable = "AUDIT_FILE_UNUSABLE",
        /// `--outbox` is not a usable database URL.
        OutboxUrlInvalid = "OUTBOX_URL_INVALID",
        /// `verify` cannot connect to the database. Check the address, password and TLS.
        OutboxUnreachable = "OUTBOX_UNREACHABLE",
        /// `verify` cannot read the outbox table. Check its columns and grants.
        OutboxUnreadable = "OUTBOX_UNREADABLE",
        /// `verify` could not write the file of missing rows.
        MissingNotWritten = "MISSING_NOT_WRITTEN",
        /// `verify` cannot write its temporary files.
        VerifyNoRoom = "VERIFY_NO_ROOM",
        /// `-X` lacks `=`, or `--name` is the old consumer's group.
        InitUsage = "INIT_USAGE",
        /// `init` found a file there. Name another, or pass `--force`.
        ConfigExists = "CONFIG_EXISTS",
        /// `init` cannot write the file. Check its directory.
        ConfigUnwritable = "CONFIG_UNWRITABLE",
        /// No sampled record is an event. Run plain `init`, and set `decode`.
        TopicUnreadable = "TOPIC_UNREADABLE",
        /// `check` found an error, or a warning under `--strict`.
        CheckFailed = "CHECK_FAILED",
        /// Kafka Connect gave no list of connectors. Check its URL.
        ConnectUnreachable = "CONNECT_UNREACHABLE",
        /// `test` has no cases, or cannot read them. The message names the file and the place.
        TestCasesInvalid = "TEST_CASES_INVALID",
        /// A case of `test` did not go as it expects. The diff above it shows how.
        TestFailed = "TEST_FAILED",
        /// A template failed for a record of the dry run. The lines above it name each.
        DryRunFailed = "DRY_RUN_FAILED",
        /// `drill` has no sample that reaches a step.
        NoSamples = "NO_SAMPLES",
        /// `--output` or `--distrust` names something that the config lacks.
        DrillUsage = "DRILL_USAGE",
        /// `drill` found a repeat or a loss, or a gap under `--strict`.
        DrillFailed = "DRILL_FAILED",
        /// A scenario never finished. Look for a very short `recheck` with a very long wait.
        DrillStuck = "DRILL_STUCK",
        /// The demo could not run, or its counts were wrong.
        DemoFailed = "DEMO_FAILED",
    }

    CheckWarning {
        /// A step's timeout will need a person. Declare `idempotency`, or add a `lookup`.
        NoProtection = "NO_PROTECTION",
        /// The lookup can never permit a resend. Add `absent` and `lag`.
        LookupWithoutAbsent = "LOOKUP_WITHOUT_ABSENT",
        /// `retry.deadline` outlasts the idempotency window. Shorten it.
        DeadlinePastKeyWindow = "DEADLINE_PAST_KEY_WINDOW",
        /// No resend after a timeout fits in the idempotency window. Shorten `timeout`.
        KeyWindowTooShort = "KEY_WINDOW_TOO_SHORT",
        /// `retention.window` is shorter than an idempotency window. Raise it.
        RetentionBelowKeyWindow = "RETENTION_BELOW_KEY_WINDOW",
        /// `drain_timeout` is shorter than the timeout of a step with no contract. Raise it.
        DrainTooShort = "DRAIN_TOO_SHORT",
        /// `match.topic` names nothing in `kafka.topics`. Correct either.
        WorkflowUnreachable = "WORKFLOW_UNREACHABLE",
        /// An `irreversible` step comes before one that can be rejected. Move it later.
        IrreversibleTooEarly = "IRREVERSIBLE_TOO_EARLY",
        /// One business identity can run on two shards. Put `event.key` in it and match one topic, or declare
        /// `idempotency`.
        IdentityAcrossShards = "IDENTITY_ACROSS_SHARDS",
        /// The config holds a secret. Use `{ env: NAME }` or `{ file: PATH }`.
        SecretInFile = "SECRET_IN_FILE",
        /// A secret or certificate is missing or malformed. Provide it.
        SecretUnusable = "SECRET_UNUSABLE",
        /// Receipts never expire, because events have no creation time. Add one, or set
        /// `retention.outbox_purged`.
        RetentionNeverExpires = "RETENTION_NEVER_EXPIRES",
        /// Event IDs are counters, which a restored database reuses. Use UUIDs.
        SerialEventIds = "SERIAL_EVENT_IDS",
        /// Sampled records would be held. Look up the code that the warning names.
        RecordsHeld = "RECORDS_HELD",
        /// No such topic is visible. Check the spelling and the ACLs.
        TopicMissing = "TOPIC_MISSING",
        /// An accepted compacted topic can still drop unread events. Set `cleanup.policy=delete`.
        TopicCompacted = "TOPIC_COMPACTED",
        /// A source topic can lose its tail. Set `unclean.leader.election.enable=false`.
        TopicUncleanElection = "TOPIC_UNCLEAN_ELECTION",
        /// A setting or the replica count weakens a journal's topic. Follow the message.
        JournalTopicWeak = "JOURNAL_TOPIC_WEAK",
        /// A topic keeps records for longer than `retention.window`. Raise the window.
        RetentionBelowTopic = "RETENTION_BELOW_TOPIC",
        /// No Debezium connector feeds these topics. Compare `kafka.topics` with `route.topic.replacement`.
        ConnectorMissing = "CONNECTOR_MISSING",
        /// The connector or a task is not running. Read its status in Kafka Connect.
        ConnectorNotRunning = "CONNECTOR_NOT_RUNNING",
        /// An aggregate's events can lose their order. Add the EventRouter, or `message.key.columns`.
        ConnectorNoRouter = "CONNECTOR_NO_ROUTER",
        /// The router sends no type for `match.type`. Place `type:header:eventType`.
        ConnectorNoType = "CONNECTOR_NO_TYPE",
        /// One column is both the event ID and the Kafka key. Use two.
        ConnectorIdIsKey = "CONNECTOR_ID_IS_KEY",
        /// A connector setting can lose or alter events. Change the one named.
        ConnectorLosesData = "CONNECTOR_LOSES_DATA",
        /// A quiet outbox can pin the database's log, or lose its position there. Set
        /// `heartbeat.interval.ms`.
        ConnectorNoHeartbeat = "CONNECTOR_NO_HEARTBEAT",
    }

    Log {
        /// A target's OAuth2 token cannot be fetched, so no call is sent. Check the endpoint and credentials.
        TokenUnavailable = "TOKEN_UNAVAILABLE",
        /// Changed `tls` or `proxy` files are unusable, so the earlier ones stay. Finish replacing them.
        TlsNotReloaded = "TLS_NOT_RELOADED",
        /// A [Postgres target](../build/postgres.md) cannot use its table of idempotency keys. Create it, and
        /// grant its use.
        KeyTableUnusable = "KEY_TABLE_UNUSABLE",
        /// Expired idempotency keys cannot be deleted from that table. Grant `update` and `delete`.
        KeyTableUnswept = "KEY_TABLE_UNSWEPT",
        /// A webhook's item has no usable ID, and was refused. Check `events.id`.
        DeliveryIdMissing = "DELIVERY_ID_MISSING",
        /// A channel did not take a notice. Oncebox tries again.
        NoticeFailed = "NOTICE_FAILED",
        /// The record of sent notices cannot be written, so a restart may repeat one.
        NoticesNotSaved = "NOTICES_NOT_SAVED",
        /// The model gave no advice. The case is unchanged.
        AdviceFailed = "ADVICE_FAILED",
        /// Other users may read the path named. Restrict its mode.
        NotPrivate = "NOT_PRIVATE",
        /// A tracing variable is unusable, so no spans are exported. Correct it.
        TracingOff = "TRACING_OFF",
        /// The collector is not taking spans. Check its endpoint.
        SpansDropped = "SPANS_DROPPED",
    }

    Guard {
        /// The phase does not allow this tool.
        GuardToolRefused = "GUARD_TOOL_REFUSED",
        /// The phase does not allow this shell command.
        GuardCommandRefused = "GUARD_COMMAND_REFUSED",
        /// The phase does not allow writing to this path.
        GuardPathRefused = "GUARD_PATH_REFUSED",
        /// The current phase does not lead to that one.
        GuardNoTransition = "GUARD_NO_TRANSITION",
        /// No test run has passed since the last edit. Run the tests.
        GuardTestsNeeded = "GUARD_TESTS_NEEDED",
        /// The test command could not start, or was cancelled.
        GuardTestsNotRun = "GUARD_TESTS_NOT_RUN",
        /// A person must make this move between phases.
        GuardApprovalNeeded = "GUARD_APPROVAL_NEEDED",
        /// The [budget](../guard/guide.md#budgets) of loops between phases is spent.
        GuardLoopsSpent = "GUARD_LOOPS_SPENT",
        /// The [budget](../guard/guide.md#budgets) of repeated calls is spent.
        GuardRepeatsSpent = "GUARD_REPEATS_SPENT",
        /// The policy has no such phase. A person can move the conversation to another.
        GuardPhaseUnknown = "GUARD_PHASE_UNKNOWN",
        /// Two conversations made the same MCP call. Call again.
        GuardCallerUnclear = "GUARD_CALLER_UNCLEAR",
        /// The hook's input or session ID is malformed or too large.
        GuardInputInvalid = "GUARD_INPUT_INVALID",
        /// The policy file cannot be read.
        GuardPolicyUnreadable = "GUARD_POLICY_UNREADABLE",
        /// The policy has a mistake at the position given.
        GuardPolicyInvalid = "GUARD_POLICY_INVALID",
        /// The guard's [state](../guard/guide.md#state) cannot be read or written.
        GuardStateUnusable = "GUARD_STATE_UNUSABLE",
        /// The hook reached no verdict in time. Call again.
        GuardDeadline = "GUARD_DEADLINE",
        /// The hook crashed or was stopped. Try a simpler call.
        GuardCrashed = "GUARD_CRASHED",
        /// `guard init` cannot use the file named.
        GuardInitFailed = "GUARD_INIT_FAILED",
        /// The config or workflow cannot serve as a [tool](../guard/mcp.md#effects). Follow the message.
        GuardEffectUnfit = "GUARD_EFFECT_UNFIT",
        /// The arguments do not fit the workflow. Call again with others.
        GuardArgumentsInvalid = "GUARD_ARGUMENTS_INVALID",
        /// No receipt came, and the effect may have happened. Call again.
        GuardEffectUnavailable = "GUARD_EFFECT_UNAVAILABLE",
        /// No instance answers. Start `oncebox run`.
        GuardInstanceMissing = "GUARD_INSTANCE_MISSING",
        /// The instance's config lacks this workflow. Reload it.
        GuardInstanceStale = "GUARD_INSTANCE_STALE",
        /// Standard input is not MCP. Start the server from an MCP client.
        GuardMcpBroken = "GUARD_MCP_BROKEN",
    }
}
