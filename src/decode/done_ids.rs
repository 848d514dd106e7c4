//! A file of the event IDs that another consumer has done: one per line, CSV with a heading, JSON
//! Lines or a JSON array. A wrong reading would repeat effects, so anything unclear is refused.

use serde_json::Value;

use super::{converter::Scalar, fields::event_id, file::as_saved, time::epoch_ms};
use crate::model::{EventId, Problem};

#[derive(Debug, PartialEq)]
pub struct DoneId {
    pub id: EventId,
    /// Without it, the receipt never expires.
    pub created_ms: Option<i64>,
}

/// In order of preference: an inbox table's own `id` is seldom the event's.
const ID_COLUMNS: [&str; 4] = ["eventid", "messageid", "id", "uuid"];
const CREATED_COLUMN: &str = "eventcreatedat";

pub fn read(bytes: &[u8]) -> Result<Vec<DoneId>, Problem> {
    let text = as_saved(bytes).ok_or_else(|| refuse(0, "it is not UTF-8 or UTF-16 text"))?;
    let ids = if text.trim_start().starts_with(['{', '[']) { read_json(&text) } else { read_table(&text) }?;
    if ids.is_empty() { Err(refuse(0, "it holds no ID")) } else { Ok(ids) }
}

fn read_json(text: &str) -> Result<Vec<DoneId>, Problem> {
    let mut ids = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let value = value.map_err(|error| refuse(error.line(), "it is not valid JSON"))?;
        for item in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            let scalar = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let (names, cells): (Vec<String>, Vec<String>) = match item {
                Value::Object(row) => row
                    .iter()
                    .filter(|(_, it)| !it.is_null())
                    .map(|(name, it)| (name.clone(), scalar(it)))
                    .unzip(),
                id => (vec!["id".into()], vec![scalar(id)]),
            };
            let entry = |why: &str| refuse(0, &format!("entry {}: {why}", ids.len() + 1));
            let columns = Columns::named(&names).ok_or_else(|| entry("it has no `event_id` or `id`"))?;
            ids.push(columns.row(&cells).map_err(|why| entry(&why))?);
        }
    }
    Ok(ids)
}

fn read_table(text: &str) -> Result<Vec<DoneId>, Problem> {
    let rows = || (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !is_decoration(line));
    let heading = rows().next().map_or("", |(_, line)| line);
    let delimiter =
        [b'\t', b';', b'|', b','].into_iter().find(|it| heading.as_bytes().contains(it)).unwrap_or(b',');
    let (mut parser, mut columns, mut ids) = (csv::ReaderBuilder::new(), None, Vec::new());
    parser.has_headers(false).delimiter(delimiter).trim(csv::Trim::All).buffer_capacity(256);
    for (number, line) in rows() {
        let cells: Vec<String> = match line.bytes().any(|byte| byte == b'"') {
            true => parser
                .from_reader(line.as_bytes())
                .deserialize()
                .next()
                .and_then(Result::ok)
                .unwrap_or_default(),
            false => line.split(char::from(delimiter)).map(|cell| cell.trim().to_owned()).collect(),
        };
        if columns.is_none() {
            columns = Columns::named(&cells);
            if columns.is_some() {
                continue;
            }
        }
        let columns = columns.get_or_insert(Columns { id: 0, created: None, count: 1 });
        if cells.iter().skip(columns.count).any(|cell| !cell.is_empty()) {
            return Err(refuse(
                number,
                "it has more columns than a heading names; start the file with one that names `event_id`",
            ));
        }
        ids.push(columns.row(&cells).map_err(|why| refuse(number, &why))?);
    }
    Ok(ids)
}

/// Blank lines and comments, and the rules and row count of a table that `psql` or `mysql` printed.
fn is_decoration(line: &str) -> bool {
    let row_count = line.starts_with('(') && (line.ends_with(" rows)") || line.ends_with(" row)"));
    row_count
        || line.starts_with('#')
        || line.starts_with("sep=")
        || line.chars().all(|it| "-+|,;\t\" ".contains(it))
}

struct Columns {
    id: usize,
    created: Option<usize>,
    count: usize,
}

impl Columns {
    fn named(names: &[String]) -> Option<Self> {
        let plain = |name: &String| {
            name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
        };
        let find = |wanted: &str| names.iter().position(|name| plain(name) == wanted);
        Some(Self {
            id: ID_COLUMNS.into_iter().find_map(find)?,
            created: find(CREATED_COLUMN),
            count: names.len(),
        })
    }

    fn row(&self, cells: &[String]) -> Result<DoneId, String> {
        let text = cells.get(self.id).map_or("", |cell| cell.trim().trim_matches('\''));
        // A spreadsheet turns a long number into 1.2E+17, a title is no ID, and a time is the wrong column.
        let is_time = text.contains(':') && epoch_ms(text).is_some();
        if text.contains(char::is_whitespace) || text.contains("E+") || text == "null" || is_time {
            return Err("this does not look like an event ID".into());
        }
        let id = event_id("", Scalar::Text(text.to_owned())).map_err(|_| "the ID is empty or unusable")?;
        let created = self.created.and_then(|column| cells.get(column)).filter(|cell| !cell.is_empty());
        let created_ms = created
            .map(|time| epoch_ms(time).ok_or("`event_created_at` is not an ISO 8601 or epoch time"))
            .transpose()?;
        Ok(DoneId { id, created_ms })
    }
}

fn refuse(line: usize, why: &str) -> Problem {
    let place = if line > 0 { format!("line {line}: ") } else { String::new() };
    Problem::new(
        "IMPORT_UNREADABLE",
        format!(
            "{place}{why}. Nothing was imported. Give one ID per line, or CSV or JSON with an `event_id` column."
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "88f761ec-5ec5-4a65-b2f9-0e200a73f89c";

    #[test]
    fn files_as_people_save_them_give_the_same_ids() {
        let utf16: Vec<u8> = "\u{feff}id\r\nU\r\n42\r\n"
            .replace('U', UUID)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let texts = [
            "U\n42\n",
            "\u{feff}U\r\n\r\n# done in May\r\n 42 ",
            "\"U\"\r'42'\r",
            "id,Event ID,note\n1,U,\"a, b\"\n2,42,\n,,\n",
            "event_id;note\nU;x\n42;y\n",
            "   event_id   | n\n--------------+---\n U | 1\n 42 | 2\n(2 rows)\n",
            "{\"event_id\":\"U\"}\n{\"event_id\":42}\n",
            "[\n  \"U\",\n  42\n]",
        ];
        let files = texts.map(|text| text.replace('U', &UUID.to_uppercase()).into_bytes());
        for file in files.iter().chain([&utf16]) {
            let ids: Vec<String> = read(file).unwrap().iter().map(|done| done.id.to_string()).collect();
            assert_eq!(ids, [UUID, "42"], "{}", String::from_utf8_lossy(file));
        }
    }

    #[test]
    fn only_the_events_own_creation_time_lets_a_receipt_expire() {
        let created = |text: &str| read(text.as_bytes()).unwrap()[0].created_ms;
        assert_eq!(created("event_id,event_created_at\n1,2026-01-02T03:04:05Z"), Some(1_767_323_045_000));
        assert_eq!(created("event_id,created_at\n1,2026-01-02T03:04:05Z"), None);
    }

    #[test]
    fn what_is_unclear_is_refused_by_line() {
        for (text, says) in [
            ("", "holds no ID"),
            ("1,order-1\n2,order-2", "line 1: it has more columns"),
            ("Done events\n1", "line 1: this does not look like"),
            ("id\n1\n1.2E+17", "line 3: this does not look like"),
            ("event_created_at\n2026-01-02T03:04:05Z", "line 2: this does not look like"),
            ("event_id,n\n,1", "line 2: the ID is empty"),
            ("event_id,event_created_at\n1,01/02/2026", "line 2: `event_created_at`"),
            ("{\"id\":1}\n{\"key\":2}", "entry 2"),
        ] {
            let message = read(text.as_bytes()).unwrap_err().message;
            assert!(message.contains(says), "{text:?}: {message}");
        }
    }
}
