//! The `registry` section: where schemas come from.

use std::{
    any::Any,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::{
    ConfigError, Service, Target,
    error::Mistake,
    field::{Field, Section},
    keys, with_root,
    yaml::{MAX_FILE_BYTES, text_of},
};
use crate::{
    decode::schema::{Framing, Part, SchemaId, Schemas, Source},
    model::Digest,
};

pub struct Registry {
    pub schemas: Arc<Schemas>,
    /// `None` if there are only files.
    pub server: Option<Target>,
    pub api: RegistryApi,
    /// As a subject begins with it, such as `:.prod:`.
    pub context: Option<String>,
    /// Where fetched schemas are kept. Each registry has its own, since IDs mean nothing elsewhere.
    pub folder: Option<PathBuf>,
    /// The HTTP client for the registry, which lives as long as these settings do.
    pub client: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RegistryApi {
    Confluent,
    ApicurioV2,
    ApicurioV3,
}

impl Registry {
    /// For a command's flags, given as the section that they stand for.
    pub fn of_flags(section: &serde_json::Value) -> Result<Self, ConfigError> {
        let text = serde_json::json!({ "registry": section }).to_string().replace("${", "$${");
        with_root(&text, Path::new("flags"), &|_| None, |root| {
            Self::read(&root.section(&keys::TOP)?.required("registry")?, None)
        })
    }

    pub(super) fn read(field: &Field, data_dir: Option<&Path>) -> Result<Self, Mistake> {
        let section = field.section(&keys::REGISTRY)?;
        let timeout = section.value("timeout", Field::duration)?;
        let server =
            section.get("url").map(|_| Target::for_reading("registry", &section, timeout)).transpose()?;
        if server.is_none() {
            if let Some(unused) = ["context", "auth", "headers", "tls", "proxy", "timeout"]
                .iter()
                .find_map(|key| section.get(key))
            {
                return Err(unused.mistake("would go unused, since there is no `url`."));
            }
            section.get("schemas").ok_or_else(|| field.mistake("needs a `url`, `schemas`, or both."))?;
        }
        let url = match server.as_ref().map(|server| &server.service) {
            Some(Service::Http(http)) => http.url.as_str().trim_end_matches('/'),
            _ => "",
        };
        let apis = [
            ("confluent", RegistryApi::Confluent),
            ("apicurio_v2", RegistryApi::ApicurioV2),
            ("apicurio_v3", RegistryApi::ApicurioV3),
        ];
        let api = section.optional("api", |field| field.choice(&apis))?.unwrap_or(match url {
            _ if url.ends_with("/apis/registry/v2") => RegistryApi::ApicurioV2,
            _ if url.ends_with("/apis/registry/v3") => RegistryApi::ApicurioV3,
            _ => RegistryApi::Confluent,
        });
        let context = section.optional("context", |field| read_context(field, api))?;
        let framing = read_framing(&section, api)?;
        let mut schemas = Schemas { framing, has_registry: server.is_some(), ..Schemas::default() };
        for file in section.optional("schemas", Field::one_or_more)?.unwrap_or_default() {
            add_file(&file, &mut schemas)?;
        }
        let place = format!("{url}{}", context.as_deref().unwrap_or_default());
        let folder = data_dir.map(|dir| dir.join("schemas").join(Digest::of(place.as_bytes()).to_string()));
        Ok(Self { schemas: schemas.into(), server, api, context, folder, client: OnceLock::new() })
    }
}

fn read_context(field: &Field, api: RegistryApi) -> Result<String, Mistake> {
    if api != RegistryApi::Confluent {
        return Err(
            field.mistake("is for Confluent's API, since Apicurio's IDs have no contexts. Remove it.")
        );
    }
    let text = field.text()?;
    let name = text.trim_matches(':');
    if name.is_empty() || name.contains(|next: char| next == ':' || next.is_whitespace()) {
        return Err(field.mistake("expected a context's name, such as `.prod`, or `.` for the default one."));
    }
    Ok(format!(":.{}:", name.strip_prefix('.').unwrap_or(name)))
}

/// The defaults are those of each registry's own converters.
fn read_framing(section: &Section, api: RegistryApi) -> Result<Framing, Mistake> {
    let (id, id_bytes): (fn(u64) -> SchemaId, _) = match api {
        RegistryApi::Confluent => (SchemaId::Confluent, 4),
        RegistryApi::ApicurioV2 => (SchemaId::Global, 8),
        RegistryApi::ApicurioV3 => (SchemaId::Content, 4),
    };
    let is_apicurio = api != RegistryApi::Confluent;
    let kinds = [("content", SchemaId::Content as fn(_) -> _), ("global", SchemaId::Global)];
    let read_id = |field: &Field| match is_apicurio {
        true => field.choice(&kinds),
        false => Err(field.mistake("is for Apicurio's own API. Set `api`, or remove it.")),
    };
    let read_size = |field: &Field| field.choice(&[("4", 4), ("8", 8)]);
    Ok(Framing {
        id: section.optional("id", read_id)?.unwrap_or(id),
        id_bytes: section.optional("id_bytes", read_size)?.unwrap_or(id_bytes),
        is_apicurio,
        keys: section.value("keys", Field::boolean)?,
    })
}

fn add_file(field: &Field, schemas: &mut Schemas) -> Result<(), Mistake> {
    let section = field.section(&keys::REGISTRY_FILE)?;
    let file = section.required("file")?;
    let format = match file.file_path()?.extension().and_then(|extension| extension.to_str()) {
        Some("avsc") => Some("AVRO".to_owned()),
        Some("proto") => Some("PROTOBUF".to_owned()),
        _ => None,
    };
    let references = section.optional("references", Field::entries)?.unwrap_or_default();
    let references = references.iter().map(|entry| Ok((entry.key.to_owned(), read_file(&entry.value)?)));
    let source =
        Source { format, text: read_file(&file)?, references: references.collect::<Result<_, Mistake>>()? };
    let schema = source.compile(section.optional("message", Field::text)?.as_deref());
    let schema = Arc::new(schema.map_err(|why| file.mistake(format!("the schema cannot be used: {why}.")))?);
    let part =
        section.optional("part", |field| field.choice(&[("key", Part::Key), ("value", Part::Value)]))?;
    let earlier = match section.at_most_one(&["id", "topic"])? {
        Some(("topic", topic)) => {
            schemas.files_by_topic.insert((part.unwrap_or(Part::Value), topic.text()?), schema)
        }
        Some(_) if part.is_some() => return Err(field.mistake("`part` goes only with `topic`.")),
        Some((_, id)) => schemas.files_by_id.insert(id.count(0..=u32::MAX)?.into(), schema),
        None => return Err(field.mistake("needs an `id`, or the `topic` whose records have no framing.")),
    };
    earlier.map_or(Ok(()), |_| Err(field.mistake("an earlier entry has the same `id` or `topic`. Keep one.")))
}

fn read_file(field: &Field) -> Result<String, Mistake> {
    let (path, mut bytes) = (field.file_path()?, Vec::new());
    let unreadable = |why: String| field.mistake(format!("cannot read {}: {why}", path.display()));
    std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(format!("{error}. Check the path.")))?;
    text_of(&bytes).map_err(|mistake| unreadable(mistake.message))
}
