//! A file's bytes as UTF-8, with a count of lines. Never waits for more input than was asked for.

use std::io::{self, BufRead};

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

/// How much is taken at once from a reader that offers everything.
const CHUNK_BYTES: usize = 64 << 10;

/// A whole file in UTF-8 or UTF-16, without byte-order marks and with `\n` for every line end.
pub fn as_saved(bytes: &[u8]) -> Option<String> {
    let (mut text, mut utf8) = (Text::new(bytes), Vec::new());
    while let Ok(Some(_)) = text.peek() {
        utf8.extend_from_slice(text.take_run(<[u8]>::len));
    }
    Some(String::from_utf8(utf8).ok()?.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

pub struct Text<R> {
    reader: R,
    encoding: Option<Encoding>,
    /// Read, but too little to convert.
    pending: Vec<u8>,
    ready: Vec<u8>,
    at: usize,
    /// A terminal would wait for input again after its end.
    ended: bool,
    after_return: bool,
    pub line: u64,
    /// How many spaces and tabs began this line.
    pub indent: usize,
    in_margin: bool,
}

impl<R: BufRead> Text<R> {
    pub fn new(reader: R) -> Self {
        let (pending, ready) = (Vec::new(), Vec::new());
        Self {
            reader,
            encoding: None,
            pending,
            ready,
            at: 0,
            ended: false,
            after_return: false,
            line: 1,
            indent: 0,
            in_margin: true,
        }
    }

    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        while self.at == self.ready.len() && !self.ended {
            self.refill()?;
        }
        Ok(self.ready.get(self.at).copied())
    }

    /// Consumes the byte that `peek` returned.
    pub fn advance(&mut self) {
        let byte = self.ready[self.at];
        self.at += 1;
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
        self.after_return = byte == b'\r';
        match byte {
            b'\n' | b'\r' => (self.indent, self.in_margin) = (0, true),
            b' ' | b'\t' => self.indent += usize::from(self.in_margin),
            _ => self.in_margin = false,
        }
    }

    /// Consumes as much of what has arrived as `measure` says, which must include no line end.
    pub fn take_run(&mut self, measure: impl Fn(&[u8]) -> usize) -> &[u8] {
        let start = self.at;
        self.at += measure(&self.ready[start..]);
        self.after_return &= self.at == start;
        &self.ready[start..self.at]
    }

    fn refill(&mut self) -> io::Result<()> {
        let chunk = match self.reader.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            chunk => chunk?,
        };
        let size = chunk.len().min(CHUNK_BYTES);
        self.pending.extend_from_slice(&chunk[..size]);
        self.reader.consume(size);
        self.ended = size == 0;
        self.ready.clear();
        self.at = 0;
        self.encoding = self.encoding.or_else(|| detect(&self.pending));
        match self.encoding {
            Some(Encoding::Utf16(unit)) if !self.ended => self.convert(unit),
            None if !self.ended => {}
            _ => self.ready.append(&mut self.pending),
        }
        Ok(())
    }

    fn convert(&mut self, unit: fn([u8; 2]) -> u16) {
        let mut pairs = self.pending.as_chunks::<2>().0;
        if let [whole @ .., last] = pairs
            && (0xD800..0xDC00).contains(&unit(*last))
        {
            pairs = whole;
        }
        for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
            match character {
                Ok(character) => self.ready.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                // Never UTF-8, so the entry is refused instead of being altered.
                Err(_) => self.ready.push(0xFF),
            }
        }
        self.pending.drain(..pairs.len() * 2);
    }
}

fn detect(start: &[u8]) -> Option<Encoding> {
    match start {
        [] | [_] => None,
        [0xFF, 0xFE, ..] | [1..0x80, 0, ..] => Some(Encoding::Utf16(u16::from_le_bytes)),
        [0xFE, 0xFF, ..] | [0, 1..0x80, ..] => Some(Encoding::Utf16(u16::from_be_bytes)),
        _ => Some(Encoding::Utf8),
    }
}
