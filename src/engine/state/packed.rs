//! Parked events that only wait their turn, compressed in pages and put on a shelf. A million can wait behind a dead
//! target or a busy key.

use std::{collections::BTreeMap, sync::OnceLock};

use parking_lot::Mutex;

use crate::engine::store::Shelf;
use crate::model::{
    EventState,
    compression::{Effort, compress, decompress},
    push_cbor,
};

/// A page has the events among this many numbers in a row.
const PAGE_NUMBERS: u64 = u32::BITS as u64;
/// How many pages may stay unpacked after they were read.
const PAGES_KEPT_OPEN: usize = 32;

#[derive(Default)]
pub struct Packed {
    pages: BTreeMap<u64, Page>,
    /// The pages that have been unpacked for reading.
    opened: Mutex<Vec<u64>>,
    count: usize,
    pub shelf: Option<Box<dyn Shelf>>,
}

struct Page {
    /// A bit for each number that is here. The frame may still hold events that have been taken out.
    present: u32,
    frame: Frame,
    /// Ascending.
    events: OnceLock<Vec<EventState>>,
}

enum Frame {
    InMemory(Box<[u8]>),
    Shelved { places: Box<[u32]>, length: usize },
}

impl Packed {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Its page stays unpacked until a [`Self::tidy`].
    pub fn get(&self, number: u64) -> Option<&EventState> {
        let page = self.pages.get(&(number / PAGE_NUMBERS)).filter(|page| page.has(number))?;
        let events = page.events.get_or_init(|| {
            self.opened.lock().push(number / PAGE_NUMBERS);
            self.unpack(page)
        });
        events.binary_search_by_key(&number, |event| event.number).ok().map(|place| &events[place])
    }

    pub fn take(&mut self, number: u64) -> Option<EventState> {
        let event = self.get(number)?.clone();
        let page = self.pages.get_mut(&(number / PAGE_NUMBERS))?;
        page.present &= !bit(number);
        if page.present == 0 {
            self.drop_page(number / PAGE_NUMBERS);
        }
        self.count -= 1;
        Some(event)
    }

    /// The events must be in ascending order, and not be here already.
    pub fn add(&mut self, events: &[EventState]) {
        self.count += events.len();
        for new in events.chunk_by(|a, b| a.number / PAGE_NUMBERS == b.number / PAGE_NUMBERS) {
            let index = new[0].number / PAGE_NUMBERS;
            let old = self.pages.get(&index).map(|page| self.unpack(page)).unwrap_or_default();
            self.drop_page(index);
            let mut all: Vec<&EventState> = old.iter().chain(new).collect();
            all.sort_by_key(|event| event.number);
            let (mut bytes, present) = (Vec::new(), all.iter().map(|event| bit(event.number)).sum());
            push_cbor(&mut bytes, &all);
            let bytes = compress(&bytes, Effort::Quick);
            let frame = match self.shelf.as_mut().and_then(|shelf| shelf.put(&bytes)) {
                Some(places) => Frame::Shelved { places, length: bytes.len() },
                None => Frame::InMemory(bytes.as_slice().into()),
            };
            self.pages.insert(index, Page { present, frame, events: OnceLock::new() });
        }
    }

    /// Frees the pages that reading has unpacked, once they are many.
    pub fn tidy(&mut self) {
        let opened = self.opened.get_mut();
        if opened.len() > PAGES_KEPT_OPEN {
            for index in opened.drain(..) {
                self.pages.entry(index).and_modify(|page| drop(page.events.take()));
            }
        }
    }

    /// Ascending.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.pages.iter().flat_map(|(index, page)| {
            (index * PAGE_NUMBERS..(index + 1) * PAGE_NUMBERS).filter(|number| page.has(*number))
        })
    }

    /// Ascending. It leaves no page unpacked.
    pub fn events(&self) -> impl Iterator<Item = EventState> {
        self.pages.values().flat_map(|page| self.unpack(page))
    }

    /// The events of the pages whose encoding has these bytes, which is far quicker than decoding them all.
    pub fn events_near<'a>(&'a self, bytes: &'a [u8; 16]) -> impl Iterator<Item = EventState> + 'a {
        let has_bytes = move |page: &&Page| self.content(page).array_windows().any(|window| window == bytes);
        self.pages.values().filter(has_bytes).flat_map(|page| self.unpack(page))
    }

    fn content(&self, page: &Page) -> Vec<u8> {
        let content = match &page.frame {
            Frame::InMemory(frame) => decompress(frame, usize::MAX),
            Frame::Shelved { places, length } => {
                self.shelf.as_ref().and_then(|shelf| decompress(&shelf.get(places, *length), usize::MAX))
            }
        };
        content.expect("it was compressed here")
    }

    fn unpack(&self, page: &Page) -> Vec<EventState> {
        let mut events: Vec<EventState> = minicbor::decode(&self.content(page)).expect("it was encoded here");
        events.retain(|event| page.has(event.number));
        events
    }

    fn drop_page(&mut self, index: u64) {
        if let (Some(Page { frame: Frame::Shelved { places, .. }, .. }), Some(shelf)) =
            (self.pages.remove(&index), &mut self.shelf)
        {
            shelf.free(&places);
        }
    }
}

impl Page {
    fn has(&self, number: u64) -> bool {
        self.present & bit(number) != 0
    }
}

fn bit(number: u64) -> u32 {
    1 << (number % PAGE_NUMBERS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Classification;

    #[test]
    fn it_holds_what_a_map_would() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut packed, mut plain) = (Packed::default(), BTreeMap::new());
            for at_ms in 0..600 {
                let number = random.u64(..PAGE_NUMBERS * (1 + seed * 3));
                assert_eq!(packed.get(number), plain.get(&number), "seed {seed}");
                match plain.remove(&number) {
                    Some(event) => assert_eq!(packed.take(number), Some(event)),
                    None => {
                        let event = EventState::blank(number, Classification::Matched, at_ms);
                        packed.add(std::slice::from_ref(&event));
                        plain.insert(number, event);
                    }
                }
                packed.tidy();
            }
            assert!(
                packed.events().eq(plain.values().cloned()) && packed.numbers().eq(plain.keys().copied())
            );
            assert_eq!(packed.count(), plain.len());
        }
    }
}
