//! Bodies on this disk, packed into files so that a batch costs one sync. A deleted body is
//! overwritten with zeros at once, and its file goes when nothing in it lives.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    ops::Bound,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use bytes::Bytes;

use super::{create_durably, numbered_files};
use crate::model::{Body, BodyId, Digest, to_cbor};

const MAGIC: &[u8; 4] = b"OBB\x01";
const PACK_BYTES: u64 = 8 << 20;
/// A live mark, a checksum, and the label padded with zeros.
const LABEL_BYTES: usize = 64;
const LIVE: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct StoredBody {
    pub id: BodyId,
    pub size: u64,
    pub stored_ms: i64,
    pack: u64,
    /// Of its label.
    at: u64,
}

pub struct BodyFiles {
    dir: PathBuf,
    index: BTreeMap<Digest, StoredBody>,
    /// How many bodies live in each pack.
    packs: BTreeMap<u64, usize>,
    /// The pack being filled, and its length. Never one from before, whose end may be torn.
    filling: Option<(u64, File, u64)>,
}

impl BodyFiles {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let mut files = Self { dir, index: BTreeMap::new(), packs: BTreeMap::new(), filling: None };
        let mut superseded = Vec::new();
        for (pack, path) in numbered_files(&files.dir, "pack")? {
            let (file, mut at, mut label) = (File::open(path)?, MAGIC.len() as u64, [0; LABEL_BYTES]);
            let live = files.packs.entry(pack).or_default();
            while file.read_exact_at(&mut label, at).is_ok()
                && let Some((id, size, stored_ms)) = read_label(&label)
            {
                if label[0] == LIVE {
                    *live += 1;
                    superseded
                        .extend(files.index.insert(id.digest, StoredBody { id, size, stored_ms, pack, at }));
                }
                at = at.saturating_add(LABEL_BYTES as u64).saturating_add(size);
            }
        }
        files.wipe(superseded)?;
        Ok(files)
    }

    /// `None` if it is missing or damaged.
    pub fn get(&self, digest: Digest) -> io::Result<Option<Bytes>> {
        let Some(stored) = self.index.get(&digest) else { return Ok(None) };
        let (file, at) = (File::open(self.path(stored.pack))?, stored.at + LABEL_BYTES as u64);
        if at.saturating_add(stored.size) > file.metadata()?.len() {
            return Ok(None);
        }
        let mut bytes = vec![0; stored.size as usize];
        file.read_exact_at(&mut bytes, at)?;
        Ok((Digest::of(&bytes) == digest).then(|| bytes.into()))
    }

    /// Durable after [`Self::sync`].
    pub fn put(&mut self, body: &Body, stored_ms: i64) -> io::Result<()> {
        let (pack, file, at) = match self.filling.take() {
            Some(filling @ (_, _, ..PACK_BYTES)) => filling,
            full => {
                full.map_or(Ok(()), |(_, file, _)| file.sync_data())?;
                let pack = self.packs.last_key_value().map_or(0, |(last, _)| last + 1);
                let file = create_durably(&self.dir, &format!("{pack:010}.pack"))?;
                self.packs.insert(pack, 0);
                file.write_all_at(MAGIC, 0)?;
                (pack, file, MAGIC.len() as u64)
            }
        };
        let size = body.bytes.len() as u64;
        file.write_all_at(&[&write_label(body.id, size, stored_ms)[..], &body.bytes].concat(), at)?;
        self.filling = Some((pack, file, at + LABEL_BYTES as u64 + size));
        *self.packs.entry(pack).or_default() += 1;
        if let Some(older) =
            self.index.insert(body.id.digest, StoredBody { id: body.id, size, stored_ms, pack, at })
        {
            self.sync()?;
            self.wipe(vec![older])?;
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.filling.as_ref().map_or(Ok(()), |(_, file, _)| file.sync_data())
    }

    pub fn delete(&mut self, digests: impl IntoIterator<Item = Digest>) -> io::Result<()> {
        let bodies = digests.into_iter().filter_map(|digest| self.index.remove(&digest)).collect();
        self.wipe(bodies)
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (self.index, self.filling) = (BTreeMap::new(), None);
        std::mem::take(&mut self.packs).into_keys().try_for_each(|pack| std::fs::remove_file(self.path(pack)))
    }

    /// In order of digest, from just past `after`.
    pub fn list(&self, after: Option<Digest>) -> impl Iterator<Item = &StoredBody> {
        self.index
            .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(_, body)| body)
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.index.contains_key(&digest)
    }

    fn wipe(&mut self, mut bodies: Vec<StoredBody>) -> io::Result<()> {
        bodies.sort_by_key(|body| body.pack);
        for of_pack in bodies.chunk_by(|a, b| a.pack == b.pack) {
            let file = File::options().write(true).open(self.path(of_pack[0].pack))?;
            let length = file.metadata()?.len();
            for body in of_pack {
                let at = body.at + LABEL_BYTES as u64;
                file.write_all_at(&vec![0; body.size.min(length.saturating_sub(at)) as usize], at)?;
                file.write_all_at(&[0], body.at)?;
            }
            file.sync_data()?;
            self.packs.entry(of_pack[0].pack).and_modify(|live| *live -= of_pack.len());
        }
        let empty: BTreeSet<u64> =
            self.packs.iter().filter(|(_, live)| **live == 0).map(|(pack, _)| *pack).collect();
        self.filling.take_if(|(pack, ..)| empty.contains(pack));
        self.packs.retain(|pack, _| !empty.contains(pack));
        empty.into_iter().try_for_each(|pack| std::fs::remove_file(self.path(pack)))
    }

    fn path(&self, pack: u64) -> PathBuf {
        self.dir.join(format!("{pack:010}.pack"))
    }
}

fn write_label(id: BodyId, size: u64, stored_ms: i64) -> [u8; LABEL_BYTES] {
    let (mut label, fields) = ([0; LABEL_BYTES], to_cbor(&(id, size, stored_ms)));
    label[5..5 + fields.len()].copy_from_slice(&fields);
    let sum = crc32fast::hash(&label[5..]);
    label[0] = LIVE;
    label[1..5].copy_from_slice(&sum.to_le_bytes());
    label
}

fn read_label(label: &[u8; LABEL_BYTES]) -> Option<(BodyId, u64, i64)> {
    (label[1..5] == crc32fast::hash(&label[5..]).to_le_bytes()).then(|| minicbor::decode(&label[5..]).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(text: &'static str) -> Body {
        let id = BodyId { digest: Digest::of(text.as_bytes()), event: u64::MAX, key: Some(u64::MAX) };
        Body { id, bytes: Bytes::from_static(text.as_bytes()) }
    }

    #[test]
    fn a_deleted_body_leaves_no_bytes_and_the_others_stay() {
        let dir = tempfile::tempdir().unwrap();
        let (secret, other) = (body("a customer's address"), body("something else"));
        let mut files = BodyFiles::open(dir.path().into()).unwrap();
        for body in [&secret, &other, &secret] {
            files.put(body, i64::MAX).unwrap();
        }
        let mut files = BodyFiles::open(dir.path().into()).unwrap();
        assert_eq!(files.get(secret.id.digest).unwrap(), Some(secret.bytes.clone()));
        files.delete([secret.id.digest]).unwrap();

        let on_disk = std::fs::read(files.path(0)).unwrap();
        assert!(!on_disk.windows(8).any(|run| run == b"customer"));
        let mut files = BodyFiles::open(dir.path().into()).unwrap();
        assert_eq!(
            (files.get(secret.id.digest).unwrap(), files.get(other.id.digest).unwrap()),
            (None, Some(other.bytes))
        );
        files.delete([other.id.digest]).unwrap();
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
