//! Writing a store to a file.

use std::path::Path;

use tempfile::NamedTempFile;

use super::{FIRST_MARKED, MARK_AS_BACKUP, TransferError, Transferred, View, check, draft_from, tables};
use crate::store::{
    Store,
    driver::Tx,
    sqlite::{
        archive,
        replace::{folder_of, sync_folder},
    },
};

impl Store {
    /// Writes one moment of the store at `location` to a SQLite file that only its owner can read, and checks that file.
    /// Servers go on working meanwhile. The file has the store's own format, so the release that wrote the store can
    /// read it. `progress` gets the rows done and in all, where those are known.
    ///
    /// # Errors
    ///
    /// If there is no store, if `file` exists and isn't to be replaced, or if it can't be written or fails its check.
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
        let View { tx: from, format } = View::at(location).await?;
        let draft = NamedTempFile::with_prefix_in(".tillhook-backup-", folder_of(file)).map_err(unwritable)?;
        let to = if Self::is_shared_location(location) {
            let to = Tx::on(archive::edit(draft.path(), format)?);
            tables::transfer(&from, &to, format, progress).await?;
            drop(from);
            to
        } else {
            drop(from);
            draft_from(location.as_ref(), draft.path(), format).await?
        };
        if format >= FIRST_MARKED {
            to.execute(MARK_AS_BACKUP, &[])?;
        }
        to.execute("COMMIT", &[])?;
        drop(to);
        let transferred = check(draft.path()).await?;

        draft.as_file().sync_all().map_err(unwritable)?;
        // Refusing and renaming in one step would need hard links, which mounted buckets lack.
        if !replace && file.exists() {
            return Err(TransferError::Exists(file.to_owned()));
        }
        draft.persist(file).map_err(|error| unwritable(error.error))?;
        sync_folder(file);
        Ok(transferred)
    }
}
