//! The `registry` section.

use super::*;

pub static REGISTRY: Table = table! {
    "Registry", "A [schema registry](../sources/registry.md), local schema files, or both.";
    /// The registry's base URL. Apicurio's ends in `/apis/registry/v2` or `/apis/registry/v3`.
    url: URL => Unless("schemas");
    /// Which API it has.
    api: Choice(&["confluent", "apicurio_v2", "apicurio_v3"]) => Said("by the URL's ending, else `confluent`");
    /// The [context](../sources/registry.md#contexts) that the connector registers its schemas in, such as `.prod`.
    context: TEXT => Said("the one that has the record's subject");
    /// Which of Apicurio's IDs the bytes hold.
    id: Choice(&["content", "global"]) => Said("`global` for v2, `content` for v3");
    /// The length of the ID after the zero byte: 4 or 8.
    id_bytes: Choice(&["4", "8"]) => Said("8 for Apicurio v2, else 4");
    /// Whether keys may be framed too. Raw binary keys can look as if they were.
    keys: BOOLEAN => Is("true");
    /// Its credentials.
    auth: Map(&HTTP_AUTH) => Absent;
    /// Headers for every request.
    headers: Named(&SECRET) => Absent;
    /// A CA to trust, and a client certificate.
    tls: Map(&TLS) => Absent;
    /// Its own [proxy](../build/http.md#through-a-proxy), or `env` or `none`.
    proxy: EGRESS => Said("the top level's");
    /// The longest wait for one request.
    timeout: DURATION => Is("5s");
    /// Schemas in local files.
    schemas: OneOrMore(&Map(&REGISTRY_FILE)) => Absent;
};

pub static REGISTRY_FILE: Table = table! {
    "Registry file", "A [local schema](../sources/registry.md#local-files). Give `id` or `topic`.";
    /// An Avro, Protobuf or JSON Schema file.
    file: PATH => Required;
    /// The schema ID that it stands for.
    id: Count(0, u32::MAX) => Absent;
    /// The topic whose records have this schema and no framing.
    topic: TEXT => Absent;
    /// Which part of those records.
    part: Choice(&["key", "value"]) => Said("`value`");
    /// The Protobuf message of bytes that name none.
    message: TEXT => Said("the first");
    /// The files that it imports, directly or not, by the name that they are imported under.
    references: Named(&PATH) => Absent;
};
