//! Bodies on this disk, packed into files so that a batch costs one sync. A deleted body is
//! overwritten with zeros at once, and its file goes when nothing in it lives.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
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
}

/// Where a body's label is. Nothing else of it is kept in memory, since there can be millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// The start of its digest, which another body may share.
    tag: u32,
    pack: u32,
    at: u32,
}

#[derive(Clone, Copy)]
struct Pack {
    live: usize,
    /// When its oldest body was stored, which may be gone by now.
    oldest_ms: i64,
}

pub struct BodyFiles {
    dir: PathBuf,
    index: BTreeSet<Place>,
    packs: BTreeMap<u32, Pack>,
    /// The pack being filled, and its length. Never one from before, whose end may be torn.
    filling: Option<(u32, File, u64)>,
}

impl BodyFiles {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let mut files = Self { dir, index: BTreeSet::new(), packs: BTreeMap::new(), filling: None };
        let mut superseded = Vec::new();
        for (pack, _) in numbered_files(&files.dir, "pack")? {
            let pack = u32::try_from(pack).map_err(io::Error::other)?;
            files.packs.insert(pack, Pack::EMPTY);
            for (body, place) in files.labels(pack)? {
                superseded.extend(files.add_to_index(body, place)?);
            }
        }
        files.wipe(superseded)?;
        Ok(files)
    }

    /// `None` if it is missing or damaged.
    pub fn get(&self, digest: Digest) -> io::Result<Option<Bytes>> {
        let Some(place) = self.find(digest)? else { return Ok(None) };
        let (file, at) = (File::open(self.path(place.pack))?, u64::from(place.at) + LABEL_BYTES as u64);
        let Some((stored, _)) = read_label(&file, place.at.into())? else { return Ok(None) };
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
                self.packs.insert(pack, Pack::EMPTY);
                file.write_all_at(MAGIC, 0)?;
                (pack, file, MAGIC.len() as u64)
            }
        };
        let size = body.bytes.len() as u64;
        file.write_all_at(&[&write_label(body.id, size, stored_ms)[..], &body.bytes].concat(), at)?;
        self.filling = Some((pack, file, at + LABEL_BYTES as u64 + size));
        let place = Place::new(body.id.digest, pack, at as u32);
        if let Some(older) = self.add_to_index(StoredBody { id: body.id, size, stored_ms }, place)? {
            self.sync()?;
            self.wipe(vec![older])?;
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.filling.as_ref().map_or(Ok(()), |(_, file, _)| file.sync_data())
    }

    pub fn delete(&mut self, digests: impl IntoIterator<Item = Digest>) -> io::Result<()> {
        let bodies = digests.into_iter().filter_map(|digest| self.take(digest).transpose());
        let bodies = bodies.collect::<io::Result<_>>()?;
        self.wipe(bodies)
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (self.index, self.filling) = (BTreeSet::new(), None);
        std::mem::take(&mut self.packs).into_keys().try_for_each(|pack| std::fs::remove_file(self.path(pack)))
    }

    pub fn list(&self) -> io::Result<Vec<StoredBody>> {
        let packs = self.packs.keys().map(|pack| self.bodies_in(*pack));
        Ok(packs.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// The next pack, from the number `from` on, that may have a body which was stored by `stored_ms`.
    pub fn next_aged_pack(&self, from: u32, stored_ms: i64) -> Option<u32> {
        self.packs.range(from..).find(|(_, pack)| pack.oldest_ms <= stored_ms).map(|(number, _)| *number)
    }

    pub fn bodies_in(&self, pack: u32) -> io::Result<Vec<StoredBody>> {
        let labels = self.labels(pack)?.into_iter();
        Ok(labels.filter(|(_, place)| self.index.contains(place)).map(|(body, _)| body).collect())
    }

    pub fn contains(&self, digest: Digest) -> io::Result<bool> {
        Ok(self.find(digest)?.is_some())
    }

    fn find(&self, digest: Digest) -> io::Result<Option<Place>> {
        let mut damaged = None;
        for &place in self.index.range(Place::new(digest, 0, 0)..=Place::new(digest, u32::MAX, u32::MAX)) {
            match read_label(&File::open(self.path(place.pack))?, place.at.into())? {
                Some((body, _)) if body.id.digest == digest => return Ok(Some(place)),
                Some(_) => {}
                None => damaged = Some(place),
            }
        }
        Ok(damaged)
    }

    fn take(&mut self, digest: Digest) -> io::Result<Option<Place>> {
        Ok(self.find(digest)?.and_then(|place| self.index.take(&place)))
    }

    /// Those of the live bodies, up to the first label that is damaged.
    fn labels(&self, pack: u32) -> io::Result<Vec<(StoredBody, Place)>> {
        let (file, mut next, mut live) = (File::open(self.path(pack))?, MAGIC.len() as u64, Vec::new());
        while let Ok(at) = u32::try_from(next)
            && let Some((body, is_live)) = read_label(&file, next)?
        {
            live.extend(is_live.then_some((body, Place::new(body.id.digest, pack, at))));
            next = (next + LABEL_BYTES as u64).saturating_add(body.size);
        }
        Ok(live)
    }

    /// Returns the place of an older copy.
    fn add_to_index(&mut self, body: StoredBody, place: Place) -> io::Result<Option<Place>> {
        let pack = self.packs.entry(place.pack).or_insert(Pack::EMPTY);
        *pack = Pack { live: pack.live + 1, oldest_ms: pack.oldest_ms.min(body.stored_ms) };
        let older = self.take(body.id.digest)?;
        self.index.insert(place);
        Ok(older)
    }

    fn wipe(&mut self, mut places: Vec<Place>) -> io::Result<()> {
        places.sort_by_key(|place| place.pack);
        for of_pack in places.chunk_by(|a, b| a.pack == b.pack) {
            let file = File::options().read(true).write(true).open(self.path(of_pack[0].pack))?;
            let length = file.metadata()?.len();
            for label_at in of_pack.iter().map(|place| u64::from(place.at)) {
                let size = read_label(&file, label_at)?.map_or(0, |(body, _)| body.size);
                let at = label_at + LABEL_BYTES as u64;
                file.write_all_at(&vec![0; size.min(length.saturating_sub(at)) as usize], at)?;
                file.write_all_at(&[0], label_at)?;
            }
            file.sync_data()?;
            self.packs.entry(of_pack[0].pack).and_modify(|pack| pack.live -= of_pack.len());
        }
        let empty: BTreeSet<u32> =
            self.packs.iter().filter(|(_, pack)| pack.live == 0).map(|(number, _)| *number).collect();
        self.filling.take_if(|(pack, ..)| empty.contains(pack));
        self.packs.retain(|pack, _| !empty.contains(pack));
        empty.into_iter().try_for_each(|pack| std::fs::remove_file(self.path(pack)))
    }

    fn path(&self, pack: u32) -> PathBuf {
        self.dir.join(format!("{pack:010}.pack"))
    }
}

impl Place {
    fn new(Digest([a, b, c, d, ..]): Digest, pack: u32, at: u32) -> Self {
        Self { tag: u32::from_be_bytes([a, b, c, d]), pack, at }
    }
}

impl Pack {
    const EMPTY: Self = Self { live: 0, oldest_ms: i64::MAX };
}

fn write_label(id: BodyId, size: u64, stored_ms: i64) -> [u8; LABEL_BYTES] {
    let (mut label, fields) = ([0; LABEL_BYTES], to_cbor(&(id, size, stored_ms)));
    label[5..5 + fields.len()].copy_from_slice(&fields);
    let sum = crc32fast::hash(&label[5..]);
    label[0] = LIVE;
    label[1..5].copy_from_slice(&sum.to_le_bytes());
    label
}

/// The body, and whether it lives. `None` at the end of the file, and if the label is damaged.
fn read_label(file: &File, at: u64) -> io::Result<Option<(StoredBody, bool)>> {
    let mut label = [0; LABEL_BYTES];
    match file.read_exact_at(&mut label, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    let is_whole = label[1..5] == crc32fast::hash(&label[5..]).to_le_bytes();
    let fields = minicbor::decode(&label[5..]).ok().filter(|_| is_whole);
    Ok(fields.map(|(id, size, stored_ms)| (StoredBody { id, size, stored_ms }, label[0] == LIVE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(text: &'static str) -> Body {
        let id = BodyId { digest: Digest::of(text.as_bytes()), event: u64::MAX, key: Some(u64::MAX) };
        Body { id, bytes: Bytes::from_static(text.as_bytes()) }
    }

    #[test]
    fn bodies_whose_digests_begin_alike_are_told_apart() {
        let dir = tempfile::tempdir().unwrap();
        let (mut files, first) = (BodyFiles::open(dir.path().into()).unwrap(), body("first"));
        let mut second = body("second");
        second.id.digest.0[..8].copy_from_slice(&first.id.digest.0[..8]);
        files.put(&second, 0).unwrap();
        assert!(!files.contains(first.id.digest).unwrap());
        files.put(&first, 0).unwrap();
        assert_eq!(files.list().unwrap().len(), 2);
        files.delete([second.id.digest]).unwrap();
        assert_eq!(files.get(first.id.digest).unwrap(), Some(first.bytes));
        assert!(!files.contains(second.id.digest).unwrap());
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
