//! A few neighbouring pages of receipts, packed for the archive. Nothing is lost.
//!
//! Receipts are alike but for some numbers and hashes. The numbers are taken out into columns of differences, and the
//! hashes, which nothing can shrink, are set aside. What remains compresses to almost nothing.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode, bytes::ByteVec};

use super::{
    format::{self, damaged},
    pages::Page,
};
use crate::{
    config::Workflow,
    model::{
        Definitions, EventId, EventState, Fault, OperationKey, Version, compression::Effort, push_cbor,
        to_cbor,
    },
};

pub const PAGES_PER_BUNDLE: u32 = 4;

#[derive(Encode, Decode)]
struct Stored {
    /// [`Contents`], sealed.
    #[n(0)]
    contents: ByteVec,
    /// By page.
    #[n(1)]
    hashes: Vec<ByteVec>,
}

#[derive(Encode, Decode)]
struct Contents {
    #[n(0)]
    latest_ms: i64,
    #[n(1)]
    keys: KeyRecipes,
    #[n(2)]
    pages: Vec<PackedPage>,
}

#[derive(Default, Encode, Decode)]
struct PackedPage {
    /// Encoded one after another, with zeros for all that was taken out.
    #[cbor(n(0), with = "minicbor::bytes")]
    events: Vec<u8>,
    #[n(1)]
    columns: [Vec<i64>; COLUMNS],
}

pub struct Bundle {
    contents: Contents,
    hashes: Vec<ByteVec>,
}

impl Bundle {
    /// See [`Self::latest_ms`].
    pub fn pack(pages: Vec<Page>, keys: KeyRecipes, latest_ms: i64) -> Vec<u8> {
        let (pages, hashes) = pages.into_iter().map(|page| pack_page(page, &keys)).unzip();
        let contents = to_cbor(&Contents { latest_ms, keys, pages });
        to_cbor(&Stored { contents: format::seal_packed(&contents, Effort::Thorough).into(), hashes })
    }

    pub fn unpack(bytes: &[u8]) -> Result<Self, Fault> {
        let Stored { contents, hashes } = format::decode(bytes)?;
        Ok(Self { contents: format::decode(&format::unseal(&contents)?)?, hashes })
    }

    /// No receipt in it, or in an earlier page, has changed after this.
    pub fn latest_ms(&self) -> i64 {
        self.contents.latest_ms
    }

    /// The events of the page at `place` whose numbers are wanted.
    pub fn page(&self, place: usize, wanted: &dyn Fn(u64) -> bool) -> Result<Page, Fault> {
        let broken = || damaged("a bundle of receipts");
        let (page, hashes) = self.contents.pages.get(place).zip(self.hashes.get(place)).ok_or_else(broken)?;
        let steps = &page.columns[Column::Number as usize];
        let mut numbers = steps.iter().scan(0u64, |number, step| {
            *number = number.wrapping_add_signed(*step);
            Some(*number)
        });
        if !numbers.any(wanted) {
            return Ok(Page::new());
        }
        let columns = page.columns.each_ref().map(|column| column.iter());
        let mut unpacker = Unpacker { columns, last: [0; COLUMNS], hashes };
        let (mut decoder, mut events) =
            (minicbor::Decoder::new(&page.events), Page::with_capacity(steps.len()));
        for _ in steps {
            let mut event: EventState = decoder.decode().map_err(|_| broken())?;
            exchange_fields(&mut event, &mut unpacker).ok_or_else(broken)?;
            if wanted(event.number) {
                self.contents.keys.toggle(&mut event);
                events.push((event.fingerprint(), event));
            }
        }
        Ok(events)
    }
}

fn pack_page(page: Page, keys: &KeyRecipes) -> (PackedPage, ByteVec) {
    let mut packer = Packer::default();
    for (_, mut event) in page {
        keys.toggle(&mut event);
        exchange_fields(&mut event, &mut packer).expect("a packer takes everything");
        push_cbor(&mut packer.page.events, &event);
    }
    (packer.page, packer.hashes.into())
}

/// What operation keys are made from. Most are, and then need no room.
#[derive(Encode, Decode)]
pub struct KeyRecipes {
    #[n(0)]
    name: String,
    /// The `id` of each workflow, and of its steps.
    #[n(1)]
    workflows: BTreeMap<Version, (String, Vec<String>)>,
}

impl KeyRecipes {
    pub fn for_pages(pages: &[Page], name: &str, definitions: &Definitions) -> Self {
        let mut workflows = BTreeMap::new();
        let operations = pages.iter().flatten().flat_map(|(_, event)| &event.operations);
        for version in operations.filter_map(|operation| operation.workflow) {
            let ids = || Workflow::ids_in(definitions.workflows.get(&version)?);
            workflows.entry(version).or_insert_with(|| ids().unwrap_or_default());
        }
        Self { name: name.to_owned(), workflows }
    }

    /// XORs each operation's key with the one that it would usually have. Doing it again restores the key.
    fn toggle(&self, event: &mut EventState) {
        let Some(id) = &event.id else { return };
        for operation in &mut event.operations {
            if let Some((workflow, steps)) = operation.workflow.and_then(|it| self.workflows.get(&it))
                && let Some(step) = steps.get(usize::from(operation.step))
            {
                let usual = OperationKey::derive(&self.name, workflow, id, step, operation.generation);
                operation.key.0.iter_mut().zip(usual.0).for_each(|(own, usual)| *own ^= usual);
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Column {
    Number,
    Offset,
    CreatedAt,
    ChangedAt,
    CalledAt,
    Took,
}

const COLUMNS: usize = 6;

/// Takes a field out and leaves zero, or puts it back. `None` if it has nothing left to put back.
trait Exchange {
    fn number(&mut self, column: Column, value: i64) -> Option<i64>;
    fn hash(&mut self, bytes: &mut [u8]) -> Option<()>;
}

/// One list of the fields for both directions, so that they cannot disagree.
fn exchange_fields(event: &mut EventState, exchange: &mut impl Exchange) -> Option<()> {
    event.number = exchange.number(Column::Number, event.number as i64)? as u64;
    event.at_ms = exchange.number(Column::ChangedAt, event.at_ms)?;
    for (column, field) in [(Column::Offset, &mut event.offset), (Column::CreatedAt, &mut event.created_ms)] {
        if let Some(value) = field {
            *value = exchange.number(column, *value)?;
        }
    }
    if let Some(EventId::Uuid(bytes)) = &mut event.id {
        exchange.hash(bytes)?;
    }
    if let Some(digest) = &mut event.digest {
        exchange.hash(&mut digest.0)?;
    }
    for hash in event.key.iter_mut().chain(event.search.iter_mut().flatten()) {
        let mut bytes = hash.to_le_bytes();
        *hash = exchange.hash(&mut bytes).map(|()| u64::from_le_bytes(bytes))?;
    }
    if let Some(placement) = &mut event.placement {
        let mut bytes = placement.to_le_bytes();
        *placement = exchange.hash(&mut bytes).map(|()| u32::from_le_bytes(bytes))?;
    }
    for operation in &mut event.operations {
        if let Some(digest) = &mut operation.request {
            exchange.hash(&mut digest.0)?;
        }
        for attempt in &mut operation.attempts {
            attempt.at_ms = exchange.number(Column::CalledAt, attempt.at_ms)?;
            if let Some(took_ms) = &mut attempt.took_ms {
                *took_ms = exchange.number(Column::Took, (*took_ms).into())? as u32;
            }
        }
    }
    Some(())
}

/// What a column's next value is measured from: its last one, which an offset follows in step with the number.
fn expected(column: Column, last: &[i64; COLUMNS]) -> i64 {
    let base = if matches!(column, Column::Offset) { last[Column::Number as usize] } else { 0 };
    last[column as usize].wrapping_add(base)
}

#[derive(Default)]
struct Packer {
    page: PackedPage,
    last: [i64; COLUMNS],
    hashes: Vec<u8>,
}

impl Exchange for Packer {
    fn number(&mut self, column: Column, value: i64) -> Option<i64> {
        let step = value.wrapping_sub(expected(column, &self.last));
        self.page.columns[column as usize].push(step);
        self.last[column as usize] = self.last[column as usize].wrapping_add(step);
        Some(0)
    }

    fn hash(&mut self, bytes: &mut [u8]) -> Option<()> {
        self.hashes.extend_from_slice(bytes);
        bytes.fill(0);
        Some(())
    }
}

struct Unpacker<'a> {
    columns: [std::slice::Iter<'a, i64>; COLUMNS],
    last: [i64; COLUMNS],
    hashes: &'a [u8],
}

impl Exchange for Unpacker<'_> {
    fn number(&mut self, column: Column, _zero: i64) -> Option<i64> {
        let step = *self.columns[column as usize].next()?;
        let value = expected(column, &self.last).wrapping_add(step);
        self.last[column as usize] = self.last[column as usize].wrapping_add(step);
        Some(value)
    }

    fn hash(&mut self, bytes: &mut [u8]) -> Option<()> {
        bytes.copy_from_slice(self.hashes.split_off(..bytes.len())?);
        Some(())
    }
}
