//! The vocabulary: identities, records, events, calls, states and journal entries.
//! Knows nothing of the layers above it.
//!
//! Whatever derives `Encode` here is a stored format (`docs/reference/formats.md`). Its field numbers are
//! forever, and a new field is an `Option` at the end.

mod body;
mod call;
mod case;
mod code;
pub mod compression;
mod decision;
mod entry;
mod event;
mod event_state;
mod evidence;
mod fault;
mod fields;
mod frame;
mod identity;
mod meta;
mod names;
mod operation;
mod run;
mod scrub;
mod secrets;
mod term;
#[cfg(test)]
pub mod tests;

pub use body::*;
pub use call::*;
pub use case::*;
pub use code::Code;
pub use decision::*;
pub use entry::*;
pub use event::*;
pub use event_state::*;
pub use evidence::*;
pub use fault::*;
pub use fields::*;
pub use frame::*;
pub use identity::*;
pub use meta::*;
pub use names::*;
pub use operation::*;
pub use scrub::*;
pub use secrets::*;
pub use term::*;

/// The stored bytes of a value.
pub fn to_cbor(value: &impl minicbor::Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(192);
    push_cbor(&mut bytes, value);
    bytes
}

pub fn push_cbor(bytes: &mut Vec<u8>, value: &impl minicbor::Encode<()>) {
    minicbor::encode(value, bytes).expect("writing to a Vec cannot fail");
}
