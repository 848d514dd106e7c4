//! The registries' HTTP APIs: a schema by its ID, with all that it refers to.

use std::collections::VecDeque;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    config::{Limits, RegistryApi, Target},
    decode::schema::{SchemaId, SchemaName, Source},
    model::{Problem, Reply, Request, Response},
    targets::Client,
};

const MAX_SCHEMA_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 100;
const MAX_TOTAL_BYTES: usize = 16 << 20;
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub enum Miss {
    /// The registry itself says that there is no such schema.
    Unknown,
    Unusable(String),
    /// No answer, or one that says nothing of the schema.
    Failed(Box<Reply>),
}

pub fn connect(server: &Target) -> Result<Client, Problem> {
    let client = Client::new(
        server,
        &Limits { response_bytes: MAX_SCHEMA_BYTES, parked_bytes: None, parked_total_bytes: 0 },
    );
    client.map_err(|problem| {
        Problem::new(problem.code, problem.message.replace("targets.registry", "registry"))
    })
}

pub struct Api<'a> {
    pub client: &'a Client,
    pub kind: RegistryApi,
    /// As a subject begins with it, such as `:.prod:`.
    pub context: Option<&'a str>,
}

/// One schema, with the name and the path of each that it refers to.
struct Document {
    format: Option<String>,
    text: String,
    references: Vec<(String, String)>,
}

impl Api<'_> {
    pub async fn source(&self, name: &SchemaName) -> Result<Source, Miss> {
        let path = match (name.id, self.kind == RegistryApi::Confluent) {
            (SchemaId::Confluent(id), true) => format!("/schemas/ids/{id}"),
            (SchemaId::Guid(guid), true) => format!("/schemas/guids/{guid}"),
            (SchemaId::Content(id), false) => format!("/ids/contentIds/{id}"),
            (SchemaId::Global(id), false) => format!("/ids/globalIds/{id}"),
            _ => return Err(Miss::Unknown),
        };
        let Document { format, text, references } = self.first_document(&path, name).await?;
        let (mut bytes, mut waiting) = (text.len(), VecDeque::from(references));
        let mut source = Source { format, text, ..Source::default() };
        while let Some((name, path)) = waiting.pop_front() {
            // A name is fetched once, which also ends a cycle.
            if source.references.contains_key(&name) {
                continue;
            }
            if source.references.len() == MAX_REFERENCES || bytes > MAX_TOTAL_BYTES {
                return Err(Miss::Unusable(format!(
                    "its references pass {MAX_REFERENCES} schemas or 16 MiB"
                )));
            }
            let document = self.document(&path).await?;
            bytes += document.text.len();
            waiting.extend(document.references.into_iter().take(MAX_REFERENCES + 1));
            source.references.insert(name, document.text);
        }
        Ok(source)
    }

    /// Asks under the record's subject, by which the registry finds the context, unless that is stated.
    async fn first_document(&self, path: &str, name: &SchemaName) -> Result<Document, Miss> {
        let Some(subject) = name.subject() else { return self.document(path).await };
        let subject = utf8_percent_encode(self.context.unwrap_or(&subject), IN_SEGMENT).to_string();
        match self.document(&format!("{path}?subject={subject}")).await {
            // A converter may name its subjects after records, and some registries search only the one given.
            Err(Miss::Unknown) if self.context.is_none() => self.document(path).await,
            answer => answer,
        }
    }

    async fn document(&self, path: &str) -> Result<Document, Miss> {
        if self.kind == RegistryApi::Confluent {
            let answer = self.json(path).await?;
            // A reference that names no context is to its referrer's.
            let context =
                answer["subject"].as_str().and_then(context_of).or(self.context).unwrap_or_default();
            let path_of = |reference: &Value| {
                let subject = reference["subject"].as_str().filter(|subject| !subject.is_empty())?;
                let context = if context_of(subject).is_some() { "" } else { context };
                let (subject, version) =
                    (segment(&format!("{context}{subject}").into())?, segment(&reference["version"])?);
                Some(format!("/subjects/{subject}/versions/{version}?deleted=true"))
            };
            return Ok(Document {
                format: Some(answer["schemaType"].as_str().unwrap_or("AVRO").to_owned()),
                text: answer["schema"].as_str().ok_or_else(not_a_registry)?.to_owned(),
                references: references(&answer["references"], path_of)?,
            });
        }
        let has_suffix = self.kind == RegistryApi::ApicurioV3 && path.starts_with("/groups/");
        let content = self.get(&format!("{path}{}", if has_suffix { "/content" } else { "" })).await?;
        let listed = self.json(&format!("{path}/references")).await?;
        let path_of = |reference: &Value| {
            let group = segment(&reference["groupId"]).unwrap_or_else(|| "default".to_owned());
            let (artifact, version) = (segment(&reference["artifactId"])?, segment(&reference["version"])?);
            Some(format!("/groups/{group}/artifacts/{artifact}/versions/{version}"))
        };
        let format = content.headers.into_iter().find(|(name, _)| name == "x-registry-artifacttype");
        Ok(Document {
            format: format.map(|(_, format)| format),
            text: String::from_utf8(content.body.into())
                .map_err(|_| Miss::Unusable("it is not text".into()))?,
            references: references(
                Some(&listed).filter(|listed| listed.is_array()).ok_or_else(not_a_registry)?,
                path_of,
            )?,
        })
    }

    async fn json(&self, path: &str) -> Result<Value, Miss> {
        serde_json::from_slice(&self.get(path).await?.body).map_err(|_| not_a_registry())
    }

    async fn get(&self, path: &str) -> Result<Response, Miss> {
        let (key, headers, body) = Default::default();
        let request = Request { key, method: "GET".to_owned(), path: path.to_owned(), headers, body };
        let mut reply = self.client.ask(&request, 0).await;
        match reply.response.take() {
            Some(whole) if whole.status == 200 && !whole.is_cut => Ok(whole),
            Some(cut) if cut.status == 200 && cut.body.len() >= MAX_SCHEMA_BYTES => {
                Err(Miss::Unusable("it is over the limit of 4 MiB".to_owned()))
            }
            Some(cut) if cut.status == 200 => Err(failed("its answer broke off")),
            Some(absent) if absent.status == 404 && is_about_a_schema(&absent.body) => Err(Miss::Unknown),
            response => Err(Miss::Failed(Reply { response, ..reply }.into())),
        }
    }
}

/// A proxy with no backend and a wrong path give 404 too, and must hold no record.
fn is_about_a_schema(body: &[u8]) -> bool {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_missing =
        |what| error["name"].as_str().is_some_and(|name| name == format!("{what}NotFoundException"));
    error["error_code"].as_u64().is_some_and(|code| (40401..=40403).contains(&code))
        || ["Content", "Artifact", "Version", "Group"].into_iter().any(is_missing)
}

fn references(
    list: &Value,
    path_of: impl Fn(&Value) -> Option<String>,
) -> Result<Vec<(String, String)>, Miss> {
    let named = |reference: &Value| Some((reference["name"].as_str()?.to_owned(), path_of(reference)?));
    let all: Option<_> = list.as_array().into_iter().flatten().map(named).collect();
    all.ok_or_else(|| Miss::Unusable("a reference lacks its name or its version".to_owned()))
}

/// The `:.prod:` of `:.prod:orders-value`.
fn context_of(subject: &str) -> Option<&str> {
    let (name, _) = subject.strip_prefix(":.")?.split_once(':')?;
    Some(&subject[..name.len() + 3])
}

fn segment(value: &Value) -> Option<String> {
    let text = value.as_str().map(str::to_owned).or_else(|| Some(value.as_i64()?.to_string()))?;
    (!matches!(&*text, "" | "." | "..")).then(|| utf8_percent_encode(&text, IN_SEGMENT).to_string())
}

fn not_a_registry() -> Miss {
    failed("its answer is not a registry's")
}

fn failed(cause: &str) -> Miss {
    Miss::Failed(Reply::unanswered(crate::model::Verdict::NotExecuted, cause).into())
}
