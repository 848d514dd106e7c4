//! An event's number with a part of a hash, for indexes that have an entry for each of a million open events.

use std::ops::RangeInclusive;

const TAG_BYTES: usize = 4;
/// The journal has no larger number, which a shard would take 89 years to reach at 100,000 events a second.
const NUMBER_BYTES: usize = 6;

/// Two hashes can have the same tag, so whoever finds a number must look at the event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tagged([u8; TAG_BYTES + NUMBER_BYTES]);

impl Tagged {
    pub fn new(hash: u64, number: u64) -> Self {
        let mut bytes = [0; TAG_BYTES + NUMBER_BYTES];
        bytes[..TAG_BYTES].copy_from_slice(&(hash as u32).to_be_bytes());
        bytes[TAG_BYTES..].copy_from_slice(&number.to_be_bytes()[8 - NUMBER_BYTES..]);
        Self(bytes)
    }

    /// Every entry that a hash can have, by ascending number.
    pub fn all_of(hash: u64) -> RangeInclusive<Self> {
        Self::new(hash, 0)..=Self::new(hash, u64::MAX)
    }

    pub fn number(self) -> u64 {
        let mut bytes = [0; 8];
        bytes[8 - NUMBER_BYTES..].copy_from_slice(&self.0[TAG_BYTES..]);
        u64::from_be_bytes(bytes)
    }

    /// For a hash table. It depends on the tag alone.
    pub fn bucket(&self) -> u64 {
        let [a, b, c, d, ..] = self.0;
        u64::from(u32::from_be_bytes([a, b, c, d])).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
