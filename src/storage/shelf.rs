//! A shelf in a file with no name, which goes with the state that uses it.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::engine::Shelf;

const BLOCK_BYTES: usize = 1024;

pub struct FileShelf {
    dir: PathBuf,
    /// Most shards never need one.
    file: Option<File>,
    blocks: u32,
    free: Vec<u32>,
}

impl FileShelf {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file: None, blocks: 0, free: Vec::new() }
    }

    fn free_block(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.blocks += 1;
            self.blocks - 1
        })
    }
}

impl Shelf for FileShelf {
    fn put(&mut self, bytes: &[u8]) -> Option<Box<[u32]>> {
        if self.file.is_none() {
            self.file = Some(tempfile::tempfile_in(&self.dir).ok()?);
        }
        let places: Box<[u32]> = bytes.chunks(BLOCK_BYTES).map(|_| self.free_block()).collect();
        let (file, mut blocks) = (self.file.as_ref()?, bytes.chunks(BLOCK_BYTES).zip(&places));
        if blocks.any(|(block, place)| file.write_all_at(block, offset(*place)).is_err()) {
            self.free(&places);
            return None;
        }
        Some(places)
    }

    fn get(&self, places: &[u32], length: usize) -> Vec<u8> {
        let (file, mut bytes) = (self.file.as_ref().expect("they were put there"), vec![0; length]);
        for (block, place) in bytes.chunks_mut(BLOCK_BYTES).zip(places) {
            file.read_exact_at(block, offset(*place)).expect("the data directory can be read");
        }
        bytes
    }

    fn free(&mut self, places: &[u32]) {
        self.free.extend(places);
        if self.free.len() == self.blocks as usize {
            *self = Self::new(&self.dir);
        }
    }
}

fn offset(place: u32) -> u64 {
    u64::from(place) * BLOCK_BYTES as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_room_is_used_again_and_the_rest_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let (mut shelf, mut random) = (FileShelf::new(dir.path()), fastrand::Rng::with_seed(1));
        let mut kept: Vec<(Vec<u8>, Box<[u32]>)> = Vec::new();
        for _ in 0..500 {
            let bytes: Vec<u8> = (0..random.usize(1..4 * BLOCK_BYTES)).map(|_| random.u8(..)).collect();
            let places = shelf.put(&bytes).unwrap();
            kept.push((bytes, places));
            if kept.len() > 10 {
                let (bytes, places) = kept.swap_remove(random.usize(..kept.len()));
                assert_eq!(shelf.get(&places, bytes.len()), bytes);
                shelf.free(&places);
            }
        }
        assert!(shelf.blocks <= 44 && std::fs::read_dir(dir.path()).unwrap().next().is_none());
        assert_eq!(FileShelf::new(&dir.path().join("missing")).put(b"no room"), None);
    }
}
