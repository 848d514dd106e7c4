//! A workflow's own keys.

use super::*;

const GUARDED: Kind = AnyNumber(&Choice(&["correct", "compensate", "accept_risk", "bulk"]));

pub static WORKFLOW: Table = table! {
    "Workflow", "Each [workflow](../build/workflows.md) that matches an event runs for it, with its own outcome.";
    /// Part of the operation key. To [rename a workflow](../operate/renaming.md), set this to the old name.
    id: NAME => Said("its name");
    /// A group's name, for an order per Kafka key of its own, or `none`.
    ordering: NAME => Said("shared by all workflows");
    /// Which events it runs for.
    match: Map(&MATCH) => Said("every event");
    /// Up to 32, [run in order](../build/workflows.md#steps).
    steps: OneOrMore(&Map(&STEP)) => Required;
    /// Up to 32 steps that run [after it has failed](../build/workflows.md#after-a-failure) and been compensated.
    on_failure: OneOrMore(&Map(&STEP)) => Absent;
    /// Keys that are rejected in a row before it [pauses](../build/flow.md#outages-and-bad-keys).
    pause_after: PAUSE_AFTER => Is("5");
    /// A [JSON Schema](../build/workflows.md#schemas) that the payload must meet before any call: inline, or in a file.
    schema: JSON_SCHEMA => Absent;
    /// [What must not happen twice](../build/workflows.md#business-identity).
    identity: OneOrMore(&TEMPLATE) => Said("the event's ID");
    /// A whole number or an RFC 3339 time from `event`. An event is [late](../build/workflows.md#late-events) if its version
    /// is lower than the last one applied for its key. Equal is not late.
    version: EXPRESSION => Absent;
    /// An event is late once its creation time is longer ago than this. It is asked before each attempt, until the
    /// run may have had an effect.
    max_age: DURATION => Absent;
    /// What becomes of a late event. `retry` sends a held one all the same.
    on_late: Choice(&["hold", "skip"]) => Is("hold");
    /// Up to 8 fields of `event` by which a person can [find](../operate/cases.md#finding-events) its events. Only their hashes are stored.
    search: Named(&EXPRESSION) => Absent;
    /// [Who answers](../operate/cases.md#owners) for its operations.
    owner: TEXT => Said("the target's");
    /// A link for whoever handles them.
    runbook: URL => Said("the target's");
    /// Dotted paths of the payload fields that a person may [correct](../operate/cases.md#correcting).
    correctable: AnyNumber(&TEXT) => Said("any field");
    /// The actions that need [a second person](../operate/cases.md#a-second-person). `true` is all of them.
    second_person: Either(&[BOOLEAN, GUARDED]) => Absent;
};

pub static MATCH: Table = table! {
    "Match", "[Matching](../build/configuration.md#workflows) tests the topic, then the type, then `when`.";
    /// The event's type.
    type: OneOrMore(&TEXT) => Said("any");
    /// Types that are not this workflow's, although they [look like a misspelling](../build/workflows.md#matching) of `type`.
    other_types: OneOrMore(&TEXT) => Absent;
    /// Names, or patterns starting with `^`.
    topic: OneOrMore(&TEXT) => Said("any");
    /// A condition over `event`, such as `event.payload.total > 0`.
    when: EXPRESSION => Absent;
};

pub static SCHEMA_FILE: Table = table! {
    "Schema file", "A [JSON Schema](../build/workflows.md#schemas) that is kept beside the config.";
    /// The file, in JSON or YAML.
    file: PATH => Required;
};
