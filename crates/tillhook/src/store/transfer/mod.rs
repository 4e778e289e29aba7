//! Moving a whole store: into a backup, or from SQLite to PostgreSQL.

mod tables;

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::{OpenError, Store, StoreError, driver::Tx, sqlite::archive};

/// What a backup or a copy holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Transferred {
    /// The number of rows in each table.
    pub rows: BTreeMap<String, u64>,
}

/// Why a backup or a copy wasn't made. Nothing of it is left behind.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransferError {
    /// There is nothing to read.
    #[error("there is no tillhook database there yet; check `database`")]
    Missing,
    /// The backup's file exists.
    #[error("{} exists already", .0.display())]
    Exists(PathBuf),
    /// The backup's file is part of a store.
    #[error("{} belongs to a database that a server has used; choose another name", .0.display())]
    Served(PathBuf),
    /// The backup's file can't be written.
    #[error("can't write {}: {}; check its folder and the free space", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// A copy never merges.
    #[error("the PostgreSQL database holds tillhook data already; use an empty one, or drop its `tillhook` schema")]
    NotEmpty,
    /// The result didn't pass its check.
    #[error("the result failed its check and was thrown away: {0}; try again, and if it recurs check the disk")]
    Unsound(String),
    /// One of the databases can't be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// One of the databases failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Store {
    /// Writes one moment of the store at `location` to a SQLite file that only its owner can read, and checks that file.
    /// Servers go on working meanwhile. `progress` gets the rows done and in all, where those are known.
    pub async fn back_up(
        location: &str,
        file: &Path,
        replace: bool,
        progress: impl FnMut(u64, u64),
    ) -> Result<Transferred, TransferError> {
        let unwritable = |cause| TransferError::File(file.to_owned(), cause);
        if file.try_exists().map_err(unwritable)? {
            if archive::is_served(file) {
                return Err(TransferError::Served(file.to_owned()));
            } else if !replace {
                return Err(TransferError::Exists(file.to_owned()));
            }
        }
        let from = Self::look_at(location).await?.ok_or(TransferError::Missing)?;
        let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let draft = NamedTempFile::with_prefix_in(".tillhook-backup-", folder).map_err(unwritable)?;
        let path = draft.path().to_owned();
        if Self::is_shared_location(location) {
            let to = Tx::on(archive::create(&path)?);
            tables::transfer(&from, &to, progress).await?;
            to.execute("COMMIT", &[])?;
        } else {
            drop(from);
            let (source, path) = (PathBuf::from(location), path.clone());
            blocking(move || archive::copy(&source, &path)).await?;
        }
        let checked = path.clone();
        if let Some(damage) = blocking(move || archive::damage(&checked)).await? {
            return Err(TransferError::Unsound(damage));
        }
        let transferred = tables::audit(&Tx::on(archive::look_at(&path)?.ok_or(TransferError::Missing)?)).await?;

        draft.as_file().sync_all().map_err(unwritable)?;
        let kept = if replace { draft.persist(file) } else { draft.persist_noclobber(file) };
        kept.map_err(|error| unwritable(error.error))?;
        // The new name is on disk only once its folder is. Not every system can open a folder.
        _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(transferred)
    }

    /// Copies the SQLite store in `file`, which no server may be using, to an empty PostgreSQL database, in one
    /// transaction. `progress` gets the rows done and in all.
    #[cfg(feature = "postgres")]
    pub async fn copy(file: &Path, url: &str, progress: impl FnMut(u64, u64)) -> Result<Transferred, TransferError> {
        use super::{driver::Access, postgres::Postgres};

        archive::look_at(file)?.ok_or(TransferError::Missing)?;
        let (connection, _lock) = archive::take(file)?;
        let session = Postgres::open(url).await?.begin_long(Access::Exclusive).await?;
        let (from, to) = (Tx::on(connection), Tx::on(session.clone()));
        if tables::count(&to).await?.rows.values().any(|&rows| rows > 0) {
            return Err(TransferError::NotEmpty);
        }
        let transferred = tables::transfer(&from, &to, progress).await?;
        tables::ready_postgres(&to).await?;
        session.commit().await?;
        Ok(transferred)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    spawn_blocking(work).await.map_err(StoreError::unavailable)?
}
