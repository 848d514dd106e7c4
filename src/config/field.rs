//! Typed reading of the YAML tree. Each error names the setting and its position, never its value.

use std::{
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    error::{Mistake, Position, nearest, suggest},
    keys::Table,
    units,
    yaml::{Kind, Member, Node},
};
use crate::render::{
    environment::{self, Env},
    template::Source,
};

const MAX_NAME_CHARS: usize = 100;

/// One value in the file, and the dotted path that leads to it.
#[derive(Clone)]
pub struct Field<'a> {
    pub node: &'a Node,
    pub path: String,
    pub env: Env<'a>,
    directory: &'a Path,
    /// The whole file.
    root: &'a Node,
}

/// A member of a map whose keys the user chooses.
pub struct Entry<'a> {
    pub key: &'a str,
    pub at: Position,
    pub value: Field<'a>,
}

/// A map whose keys are all known to be valid.
pub struct Section<'a> {
    field: Field<'a>,
    members: &'a [Member],
    table: &'static Table,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node, env: Env<'a>, directory: &'a Path) -> Self {
        Self { node, path: String::new(), env, directory, root: node }
    }

    pub fn top_level(&self) -> Result<Section<'a>, Mistake> {
        Self::root(self.root, self.env, self.directory).section(&super::keys::TOP)
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { node, path, ..*self }
    }

    /// The same setting, with another value.
    pub fn with_node(&self, node: &'a Node) -> Self {
        Self { node, ..self.clone() }
    }

    pub fn mistake(&self, message: impl Display) -> Mistake {
        self.mistake_at(self.node.at, message)
    }

    pub fn mistake_at(&self, at: Position, message: impl Display) -> Mistake {
        let separator = if self.path.is_empty() { "" } else { ": " };
        Mistake::new(at, format!("{}{separator}{message}", self.path))
    }

    /// For a setting that needs a Cargo feature which this build lacks.
    #[cfg(not(feature = "aws"))]
    pub fn needs_aws_feature(&self) -> Mistake {
        self.mistake(
            "this build of Oncebox has no `aws` feature. Use the image, or add `--features aws` to `cargo install`.",
        )
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.kind, Kind::Map(_))
    }

    fn members(&self) -> Result<&'a [Member], Mistake> {
        match &self.node.kind {
            Kind::Map(members) => Ok(members),
            Kind::Null => Ok(&[]),
            _ => Err(self.mistake("expected `key: value` pairs, with a space after each colon.")),
        }
    }

    pub fn entries(&self) -> Result<Vec<Entry<'a>>, Mistake> {
        let entry = |member: &'a Member| Entry {
            key: &member.key,
            at: member.at,
            value: self.child(&member.key, &member.value),
        };
        Ok(self.members()?.iter().map(entry).collect())
    }

    /// Like [`Self::entries`], for things that are known by their key.
    pub fn named_entries(&self) -> Result<Vec<Entry<'a>>, Mistake> {
        let entries = self.entries()?;
        match entries.iter().find(|entry| !is_name(entry.key)) {
            Some(entry) => Err(self.mistake_at(entry.at, name_rule())),
            None => Ok(entries),
        }
    }

    pub fn section(&self, keys: &'static Table) -> Result<Section<'a>, Mistake> {
        let section = Section { field: self.clone(), members: self.members()?, table: keys };
        section.only(&keys.names()).map(|()| section)
    }

    /// A section of another file than the config, whose keys no table states.
    pub fn section_with(&self, keys: &[&str]) -> Result<Section<'a>, Mistake> {
        static NO_DEFAULTS: Table = Table { title: "", about: "", with: &[], own: &[] };
        let section = Section { field: self.clone(), members: self.members()?, table: &NO_DEFAULTS };
        section.only(keys).map(|()| section)
    }

    fn refuse_others(&self, members: &[Member], keys: &[&str]) -> Result<(), Mistake> {
        let Some(Member { key, at, value }) = members.iter().find(|member| !keys.contains(&&*member.key))
        else {
            return Ok(());
        };
        // In `{ bearer:s3cret }` and `{ s3cret }`, YAML takes the secret for a key with no value.
        let safe_to_quote =
            nearest(key, keys).is_some() || (is_name(key) && !matches!(value.kind, Kind::Null));
        let quoted =
            if safe_to_quote && !self.path.ends_with(".basic") { format!(" `{key}`") } else { String::new() };
        let hint = if key.contains(|odd: char| odd.is_whitespace() && !odd.is_ascii()) {
            "It holds a no-break space; use plain spaces.".to_owned()
        } else if key.starts_with("//") {
            "A comment starts with `#`.".to_owned()
        } else {
            suggest(key, keys)
        };
        Err(self.mistake_at(*at, format!("unknown key{quoted}. {hint}")))
    }

    /// A list's items, or a single value as a list of one. Never empty.
    pub fn one_or_more(&self) -> Result<Vec<Self>, Mistake> {
        match &self.node.kind {
            Kind::List(items) if items.is_empty() => Err(self.mistake("the list is empty.")),
            Kind::List(items) => {
                let item = |(index, node)| Self { node, path: format!("{}[{index}]", self.path), ..*self };
                Ok(items.iter().enumerate().map(item).collect())
            }
            _ => Ok(vec![self.clone()]),
        }
    }

    /// As written, with `${VAR}` unexpanded.
    pub fn source(&self) -> Result<&'a str, Mistake> {
        match &self.node.kind {
            Kind::Scalar { text, .. } => Ok(text),
            Kind::Null => Err(self.mistake("has no value. Give it one, or remove the key.")),
            _ => Err(self.mistake("expected a single value, not a list or a map.")),
        }
    }

    /// A template or an expression, to be compiled.
    pub fn template(&self) -> Result<Source, Mistake> {
        Ok(Source { text: self.source()?.to_owned(), at: self.node.at })
    }

    pub fn exact_text(&self) -> Result<String, Mistake> {
        environment::expand(self.source()?, self.node.at, self.env)
    }

    /// Trimmed, and never empty.
    pub fn text(&self) -> Result<String, Mistake> {
        match self.exact_text()?.trim() {
            "" => Err(self.mistake("is empty. Give it a value.")),
            text => Ok(text.to_owned()),
        }
    }

    pub fn parsed<T>(
        &self,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Mistake> {
        parse(&self.text()?).ok_or_else(|| self.mistake(format!("expected {expected}.")))
    }

    pub fn name(&self) -> Result<String, Mistake> {
        Some(self.text()?).filter(|name| is_name(name)).ok_or_else(|| self.mistake(name_rule()))
    }

    /// Relative paths start at the config file.
    pub fn file_path(&self) -> Result<PathBuf, Mistake> {
        Ok(self.beside_config(&self.text()?))
    }

    pub fn beside_config(&self, path: &str) -> PathBuf {
        self.directory.join(path).components().collect()
    }

    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.mistake(format!("not a valid choice. {}", suggest(&text, &words)))
        })
    }

    pub fn boolean(&self) -> Result<bool, Mistake> {
        self.parsed("true or false", |text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn count(&self, range: RangeInclusive<u32>) -> Result<u32, Mistake> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        // Tools that hold every number as a float write 64 as 64.0.
        self.parsed(expected, |text| {
            text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|count| range.contains(count))
        })
    }

    pub fn duration(&self) -> Result<Duration, Mistake> {
        self.parsed(
            "a duration from 1ms to 36500d with its unit, such as 200ms, 10s, 30m, 24h or 7d",
            |text| units::duration(text).filter(|duration| !duration.is_zero()),
        )
    }

    pub fn size(&self, max_gib: u64) -> Result<u64, Mistake> {
        self.parsed(format!("a size from 1B to {max_gib}GiB, such as 512KiB or 8MiB"), |text| {
            units::size(text).filter(|bytes| (1..=max_gib << 30).contains(bytes))
        })
    }
}

impl<'a> Section<'a> {
    pub fn field(&self) -> &Field<'a> {
        &self.field
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.members
            .iter()
            .find(|member| member.key == key)
            .map(|member| self.field.child(key, &member.value))
    }

    pub fn required(&self, key: &str) -> Result<Field<'a>, Mistake> {
        self.get(key).ok_or_else(|| self.field.mistake(format!("`{key}` is missing.")))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        debug_assert!(self.default_of(key).is_none(), "`{key}` has a default, which `value` reads");
        self.get(key).as_ref().map(read).transpose()
    }

    /// What the file states, or else the default in the section's table.
    pub fn value<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        let default = || self.field.child(key, self.default_of(key).expect("its table has a default"));
        read(&self.get(key).unwrap_or_else(default))
    }

    fn default_of(&self, key: &str) -> Option<&'static Node> {
        self.table.default_of(key)
    }

    /// Refuses all other keys, where one setting rules them out.
    pub fn only(&self, keys: &[&str]) -> Result<(), Mistake> {
        self.field.refuse_others(self.members, keys)
    }

    /// An absent section reads as an empty one, so that its defaults are stated once.
    pub fn section(&self, key: &str, keys: &'static Table) -> Result<Self, Mistake> {
        match self.get(key) {
            Some(field) => field.section(keys),
            None => Ok(Self { field: self.field.child(key, self.field.node), members: &[], table: keys }),
        }
    }

    /// Whichever of `keys` is present. They exclude each other.
    pub fn at_most_one<'k>(&self, keys: &[&'k str]) -> Result<Option<(&'k str, Field<'a>)>, Mistake> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        match (present.next(), present.next()) {
            (Some((first, _)), Some((_, second))) => {
                Err(second.mistake(format!("cannot be used together with `{first}`. Keep one.")))
            }
            (only, _) => Ok(only),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && text.chars().count() <= MAX_NAME_CHARS
        && text.chars().all(|next| next.is_alphanumeric() || "-_.".contains(next))
}

fn name_rule() -> String {
    format!(
        "a name is up to {MAX_NAME_CHARS} letters, digits, `_`, `-` and `.`, and does not start with `-` or `.`."
    )
}
