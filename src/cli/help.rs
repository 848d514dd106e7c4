//! What `--help` says beyond each command's and flag's own line.

use clap::Command;

/// Each heading, after the command that it stands above. clap has only one for all commands.
const GROUPS: [(&str, &str); 7] = [
    ("demo", "Set up and run"),
    ("decode", "Try things out, calling nothing"),
    ("status", "See what is going on"),
    ("resolve", "Act (bulk and replay only preview until given --yes)"),
    ("backfill", "Move and mend (each only previews until given --yes)"),
    ("guard", "AI agents"),
    ("schema", "Editors and shells"),
];

const SECTIONS: [(&str, &str); 3] = [
    (
        "Where to start",
        "oncebox demo            # see what it does
oncebox init            # write oncebox.yaml; with --brokers and --topic, for your outbox
oncebox check --live    # try it against the broker, calling no target
oncebox run --dry-run   # print the requests that it would send
oncebox run             # the console is then at http://localhost:8686
oncebox help resolve    # any command's flags and examples",
    ),
    (
        "Environment",
        "ONCEBOX_CONFIG  The config file, in place of oncebox.yaml (not for init and decode)
ONCEBOX_TOKEN   The token that commands send to a running instance
ONCEBOX_ACTOR   Your name in the journal, in place of your login name
RUST_LOG        A log filter, in place of the config's log.level
OTEL_*          OpenTelemetry's standard variables, to export traces
The config reads any other as ${NAME} or { env: NAME }.",
    ),
    (
        "Exit status",
        "0  Done, or previewed. Operations may still be held for a person
1  Failed, refused or incomplete. The error has a code to look up in the manual
2  The command line is wrong. Nothing was done. From `guard hook`: the call is refused",
    ),
];

/// Each is shown under the command that it starts with.
const EXAMPLES: &str = "\
demo --keep
init -c shop.yaml
init --brokers localhost:9092 --topic outbox.event.order
check --live
check --strict --sample records.jsonl
run -c /etc/oncebox/oncebox.yaml
run --dry-run
run --from records.jsonl
decode records.jsonl
test -c shop.yaml
test refunds.test.yaml --only declined
drill samples.jsonl --distrust billing
status --url http://localhost:8686 --json
queue --json
list --state held --older-than 1h
show order-42
audit --kind decision --since 7d
audit --output audit.csv --cursor-file audit.cursor
verify --outbox postgres://reader@db/shop --since 24h
resolve KEY confirm --provider-id ch_123 --reason 'it is in their dashboard'
resolve KEY retry --accept-risk --reason 'they have no trace of it'
bulk assign --target billing --to payments
bulk assign --target billing --to payments --yes --reason 'their outage'
replay --workflow paid-order
replay --workflow paid-order --yes --reason 'path mended'
pause --target billing --reason 'their maintenance'
resume --target billing
backfill --workflow notify
backfill --workflow notify --yes --reason 'fill the new CRM'
import done.csv --yes --reason cut-over
migrate --topic outbox.event.order
migrate --backup /backups/shop --yes --reason nightly
repair accept-gap --topic outbox.event.order
recover --doubt-since 2026-01-02T03:04:05Z
erase --key ada@example.com --yes --reason 'request 114'
guard init
guard status
guard transition implementation --session ID
schema > oncebox.schema.json
completions bash > ~/.local/share/bash-completion/completions/oncebox
completions zsh > ~/.zfunc/_oncebox
completions fish > ~/.config/fish/completions/oncebox.fish";

pub fn added_to(root: Command) -> Command {
    let (header, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let heading = |text: &str| format!("\n{header}{text}:{header:#}\n");
    let mut page = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for command in root.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        page.extend(GROUPS.iter().filter(|(first, _)| *first == name).map(|(_, text)| heading(text)));
        page += &format!("  {literal}{name:13}{literal:#}{about}\n");
    }
    page += &(heading("Options") + "{options}\n");
    for (title, text) in SECTIONS {
        page += &heading(title);
        page.extend(text.lines().map(|line| format!("  {line}\n")));
    }
    root.help_template(page).mut_subcommands(|command| {
        let own = EXAMPLES.lines().filter(|line| line.split(' ').next() == Some(command.get_name()));
        let lines: Vec<_> = own.map(|line| format!("  oncebox {line}")).collect();
        command.after_help(heading("Examples").trim_start().to_owned() + &lines.join("\n"))
    })
}
