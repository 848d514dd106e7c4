//! zstd frames, for the ledger's pages and for events that wait in memory.

use std::cell::RefCell;

use zstd_safe::{CCtx, DCtx};

/// zstd's level.
#[derive(Clone, Copy)]
pub enum Effort {
    /// It only looks for repeats, which is enough for events that are alike but for their hashes.
    Quick = -1,
    Thorough = 1,
}

thread_local! {
    static PACKER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static UNPACKER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn compress(content: &[u8], effort: Effort) -> Vec<u8> {
    let mut frame = vec![0; zstd_safe::compress_bound(content.len())];
    let size = PACKER.with_borrow_mut(|packer| packer.compress(&mut frame[..], content, effort as i32));
    frame.truncate(size.expect("the bound leaves room"));
    frame
}

/// `None` if it is damaged, or holds over `most_bytes`.
pub fn decompress(frame: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
    let size = zstd_safe::get_frame_content_size(frame).ok()?.filter(|size| *size <= most_bytes as u64)?;
    let mut content = vec![0; size as usize];
    UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(&mut content[..], frame)).ok()?;
    Some(content)
}
