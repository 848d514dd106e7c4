//! The stored bytes of format 1. A release that cannot read them strands every existing journal.

use bytes::Bytes;

pub fn journal() -> Vec<Bytes> {
    records(include_str!("../../../tests/fixtures/formats/journal-1.hex"))
}

/// One entry each.
pub fn evidence() -> Vec<Bytes> {
    records(include_str!("../../../tests/fixtures/formats/journal-1-evidence.hex"))
}

/// One entry each.
pub fn runs() -> Vec<Bytes> {
    records(include_str!("../../../tests/fixtures/formats/journal-1-runs.hex"))
}

/// One entry each.
pub fn cases() -> Vec<Bytes> {
    records(include_str!("../../../tests/fixtures/formats/journal-1-cases.hex"))
}

/// A record, a request and a response excerpt.
pub fn bodies() -> Vec<Bytes> {
    records(include_str!("../../../tests/fixtures/formats/journal-1-bodies.hex"))
}

/// A few changed, added or missing bytes.
pub fn mutated(bytes: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        match random.u8(..4) {
            0 => bytes.insert(at, random.u8(..)),
            1 => drop(bytes.remove(at)),
            2 => bytes[at] = random.u8(..),
            // The largest number, or a length that nothing could allocate.
            _ => drop(bytes.splice(at..=at, [bytes[at] & 0xe0 | 27].into_iter().chain([0xff; 8]))),
        }
    }
    bytes
}

fn records(text: &str) -> Vec<Bytes> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let byte = |line: &str, at: usize| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
    lines.map(|line| (0..line.len()).step_by(2).map(|at| byte(line, at)).collect()).collect()
}
