//! Brings together the items that share a key, in bounded memory. Every join of an audit is one of these sorts.

use std::{borrow::Cow, convert::Infallible, io, marker::PhantomData};

use grenad::{ChunkCreator, MergeFunction, MergerIter, Reader, ReaderCursor, SorterBuilder, Writer};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::SpooledTempFile;

use super::AuditError;

/// This much is sorted at a time, and then moved to a file that has no name.
const BUFFER_BYTES: usize = 10 << 20;
/// Beyond this many open files, they are merged into one.
const MAX_FILES: usize = 100;
/// A small audit needs no disk.
const SPOOL_BYTES: usize = 2 << 20;

fn spool() -> SpooledTempFile {
    SpooledTempFile::new(SPOOL_BYTES)
}

pub(super) struct Sorter<T> {
    entries: grenad::Sorter<NoMerge, Spools>,
    count: u64,
    item: PhantomData<T>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        let mut builder = SorterBuilder::new(NoMerge);
        builder.dump_threshold(BUFFER_BYTES).allow_realloc(false).max_nb_chunks(MAX_FILES);
        Self { entries: builder.chunk_creator(Spools).build(), count: 0, item: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Sorter<T> {
    pub fn push(&mut self, key: &str, item: &T) -> Result<(), AuditError> {
        let mut entry = prefix(key);
        entry.extend(self.count.to_be_bytes());
        self.count += 1;
        self.entries.insert(entry, serde_json::to_vec(item).map_err(failed)?).map_err(failed)
    }

    pub fn into_groups(self) -> Result<Groups<T>, AuditError> {
        let mut groups = Groups { entries: self.entries.into_stream_merger_iter().map_err(failed)?, ahead: None };
        groups.read_ahead()?;
        Ok(groups)
    }

    pub fn into_index(self) -> Result<Index<T>, AuditError> {
        if self.count == 0 {
            return Ok(Index::default());
        }
        let mut writer = Writer::builder().index_levels(2).build(spool());
        self.entries.write_into_stream_writer(&mut writer).map_err(failed)?;
        let reader = Reader::new(writer.into_inner().map_err(failed)?).map_err(failed)?;
        Ok(Index { cursor: Some(reader.into_cursor().map_err(failed)?), item: PhantomData })
    }
}

/// Each key's items in turn, in the order in which they were pushed.
pub(super) struct Groups<T> {
    entries: MergerIter<SpooledTempFile, NoMerge>,
    ahead: Option<(Vec<u8>, T)>,
}

impl<T: DeserializeOwned> Groups<T> {
    /// Gathers the next key's items with `add`.
    pub fn gather<G: Default>(&mut self, mut add: impl FnMut(&mut G, T)) -> Result<Option<G>, AuditError> {
        let mut group = G::default();
        while let Some((key, item)) = self.ahead.take() {
            add(&mut group, item);
            self.read_ahead()?;
            if self.ahead.as_ref().is_none_or(|(next, _)| *next != key) {
                return Ok(Some(group));
            }
        }
        Ok(None)
    }

    fn read_ahead(&mut self) -> Result<(), AuditError> {
        if let Some((entry, item)) = self.entries.next().map_err(failed)? {
            let key = &entry[..entry.len() - size_of::<u64>()];
            self.ahead = Some((key.to_vec(), serde_json::from_slice(item).map_err(failed)?));
        }
        Ok(())
    }
}

/// Each key's first item, to be looked up in any order.
pub(super) struct Index<T> {
    cursor: Option<ReaderCursor<SpooledTempFile>>,
    item: PhantomData<T>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { cursor: None, item: PhantomData }
    }
}

impl<T: DeserializeOwned> Index<T> {
    pub fn get(&mut self, key: &str) -> Result<Option<T>, AuditError> {
        let Some(cursor) = &mut self.cursor else { return Ok(None) };
        let prefix = prefix(key);
        let found = cursor.move_on_key_greater_than_or_equal_to(&prefix).map_err(failed)?;
        let found = found.filter(|(entry, _)| entry.starts_with(&prefix));
        found.map(|(_, item)| serde_json::from_slice(item).map_err(failed)).transpose()
    }
}

/// The length comes first, so that no key is the beginning of another.
fn prefix(key: &str) -> Vec<u8> {
    [&(key.len() as u32).to_be_bytes(), key.as_bytes()].concat()
}

fn failed(error: impl std::fmt::Display) -> AuditError {
    AuditError::TemporaryFile(error.to_string())
}

/// Each entry ends in a number of its own, so none is ever merged with another.
struct NoMerge;

impl MergeFunction for NoMerge {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values[0].clone())
    }
}

struct Spools;

impl ChunkCreator for Spools {
    type Chunk = SpooledTempFile;
    type Error = io::Error;

    fn create(&self) -> io::Result<SpooledTempFile> {
        Ok(spool())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [&str; 4] = ["", "a", "a\0", "ab"];
    const ITEMS: usize = 400;

    /// It holds more than two buffers' worth.
    fn filled() -> Sorter<(usize, String)> {
        let mut sorter = Sorter::default();
        for number in 0..ITEMS {
            sorter.push(KEYS[number % KEYS.len()], &(number, "x".repeat(BUFFER_BYTES / 180))).unwrap();
        }
        sorter
    }

    #[test]
    fn a_keys_items_come_together_and_in_order_across_files() {
        let mut groups = filled().into_groups().unwrap();
        for first in 0..KEYS.len() {
            let numbers = groups.gather(|all: &mut Vec<_>, (number, _)| all.push(number)).unwrap();
            assert_eq!(numbers, Some((first..ITEMS).step_by(KEYS.len()).collect()));
        }
        assert_eq!(groups.gather(Vec::push).unwrap(), None);
        assert_eq!(Sorter::<u8>::default().into_groups().unwrap().gather(Vec::push).unwrap(), None);
    }

    #[test]
    fn an_index_gives_the_first_item_of_exactly_that_key() {
        let mut index = filled().into_index().unwrap();
        let found = ["ab", "zzz", "", "b", "a\0", "a"].map(|key| index.get(key).unwrap().map(|(number, _)| number));
        assert_eq!(found, [Some(3), None, Some(0), None, Some(2), Some(1)]);
    }
}
