//! `--save` and `--plan`.

use super::*;

#[test]
fn a_plan_is_read_as_people_save_it_and_a_bad_one_is_refused_whole() {
    let receiver = rejecting_wrong_paths();
    let mut oncebox = mended(&receiver, 0..4);
    let path = oncebox.path("plan").display().to_string();
    oncebox.cli(&["replay", "--save", &path]);
    let saved = fs::read_to_string(&path).unwrap();
    let line: Vec<&str> = saved.lines().collect();
    let key = |place: usize| text(&lines(&saved)[place], "key").to_owned();

    for (action, file, says) in [
        ("replay", format!("{}\n{}", line[0], &line[1][..90]), "line 2: it is not a line of a preview"),
        ("replay", format!("\n{}", line[0].replace(&key(0), &key(1))), "line 2: the handle is another key's"),
        ("replay", line[0].replace(r#""handle":""#, r#""handle":"A"#), "line 1: the handle is not as"),
        ("replay", key(0), "line 1: it is not a line"),
        ("cancel", saved.clone(), r#"is for "replay", not "cancel""#),
    ] {
        fs::write(&path, file).unwrap();
        let output = oncebox.try_cli(&[&["bulk", action, "--plan", &path], &YES[..]].concat());
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains("PLAN_UNREADABLE") && said.contains(says),
            "{said}"
        );
    }
    fs::write(&path, "\r\n").unwrap();
    assert_eq!(act(&oncebox, &["replay", "--plan", &path])["done"], 0, "no lines are not all lines");

    let edited = format!("\u{feff}{}\r\n\r\n# {}\r\n  {}\r\n{}", line[3], line[1], line[0], line[3]);
    let utf16: Vec<u8> = edited.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [utf16, edited.into_bytes()] {
        fs::write(&path, file).unwrap();
        assert_eq!(column(&preview(&oncebox, &["replay", "--plan", &path]), "/key"), [key(0), key(3)]);
    }
    assert_eq!(act(&oncebox, &["replay", "--plan", &path])["done"], 2);
    let again = act(&oncebox, &["replay", "--plan", &path]);
    assert_eq!((count(&again, "/done"), count(&again, "/left_out")), (0, 2));
    oncebox.wait_for_counts(&[("/operations/succeeded", 2), ("/operations/held", 2)]);
    check::once_in_order(&receiver.log(), [0, 3]);
}
