//! Decisions in `oncebox audit`, with no config and no Kafka.

use super::*;

#[test]
fn every_decision_is_a_row_and_no_secret_is_stored() {
    let agent = Agent::new();
    agent.shell("git log --grep hunter2").unwrap();
    assert_refused(agent.shell("TOKEN=hunter2 ./deploy"), &["GUARD_COMMAND_REFUSED"]);
    agent.ask("guard transition implementation --session s --reason =approved");
    agent.send(&agent.event("Write", json!({"file_path": ".env", "content": "hunter2"}))).unwrap();
    agent.send(&agent.event("mcp__oncebox__transition", json!({"phase": "hunter2"}))).unwrap();

    let columns = ["kind", "event_id", "what", "event_type", "detail", "from", "to", "code", "actor"];
    let cells = |row: &Value| columns.map(|name| row[name].as_str().unwrap_or("-")).join("|");
    assert_eq!(
        Vec::from_iter(agent.rows("audit --guard --json").iter().map(cells)),
        [
            "guard|s|allowed|Bash|git log|planning|planning|-|-",
            "guard|s|refused|Bash|-|planning|planning|GUARD_COMMAND_REFUSED|-",
            "guard|s|transition|-|implementation|planning|implementation|-|ada",
            "guard|s|allowed|Write|.env|implementation|implementation|-|-",
            "guard|s|allowed|mcp__oncebox__transition|-|implementation|implementation|-|-",
        ]
    );
    for file in files_under(&agent.state_dir()) {
        assert!(!fs::read_to_string(&file).unwrap().contains("hunter2"), "{file:?}");
    }
    assert!(agent.ask("audit").contains("refused, Bash, GUARD_COMMAND_REFUSED"));
    assert!(agent.ask("audit --format csv").contains(",ada,'=approved,"));

    // With a config here, the guard's rows must be asked for.
    fs::write(agent.file("oncebox.yaml"), "nmae: shop").unwrap();
    assert!(said(&agent.run("audit")).contains("CONFIG_INVALID"));
    for (filter, rows) in [
        ("--kind guard", 5),
        ("--session s --limit 2", 2),
        ("--session other", 0),
        ("--guard --actor ada", 1),
        ("--guard --since 1d", 5),
        ("--guard --until 1d", 0),
    ] {
        assert_eq!(agent.rows(&format!("audit --json {filter}")).len(), rows, "{filter}");
    }
}

#[test]
fn an_archive_gets_each_row_once() {
    let agent = Agent::new();
    let export = |more: &str| {
        agent.ask(&format!("audit --guard --output all.csv --cursor-file cursor{more}"));
        let mut ids = Vec::from_iter(
            csv::Reader::from_path(agent.file("all.csv"))
                .unwrap()
                .records()
                .map(|row| row.unwrap()[0].to_owned()),
        );
        ids.sort();
        assert!(ids.windows(2).all(|pair| pair[0] != pair[1]), "{ids:?}");
        ids.len()
    };
    (0..3).for_each(|_| agent.read("a.rs").unwrap());
    assert_eq!([export(" --limit 2"), export(""), export("")], [2, 3, 3]);
    agent.ask("guard transition implementation --session other");
    agent.read("a.rs").unwrap();
    assert_eq!(export(""), 5);
    agent.logs().iter().for_each(|log| fs::remove_file(log).unwrap());
    agent.read("b.rs").unwrap();
    assert_eq!(export(""), 6);
    assert!(said(&agent.run("audit --guard --cursor a1.other")).contains("CURSOR_INVALID"));
}
