//! Putting a backup in the place of a store.

use std::{fs, path::Path};

use serde::Serialize;

use super::{CURRENT, MARK_AS_BACKUP, TransferError, Transferred, check, draft_from};
use crate::store::{
    OpenError, Store, UNKNOWN_LOCATION,
    sqlite::{
        lock::{Lock, beside, open_private},
        network,
        replace::replace,
    },
};

/// What a restore did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// What the database holds now.
    #[serde(flatten)]
    pub contents: Transferred,
    /// Where the replaced database is kept, if there was one: a file's path, or a schema's name.
    pub kept: Option<String>,
}

impl Store {
    /// Checks the backup in `file`, and puts it in the place of the store at `location`, which it keeps under another
    /// name. However it ends, `location` holds the whole of one or the other. A backup of an earlier format is upgraded,
    /// and the file itself doesn't change. `progress` gets the rows done and in all, where those are known.
    ///
    /// # Errors
    ///
    /// If the backup is missing or damaged, if a server is using the store, or if that can't be written.
    pub async fn restore(
        location: &str,
        file: &Path,
        progress: impl FnMut(u64, u64),
    ) -> Result<Restored, TransferError> {
        check(file).await.map_err(|error| {
            let problem = match error {
                TransferError::Missing if file.exists() => "it is empty".to_owned(),
                TransferError::Missing => "there is no such file".to_owned(),
                TransferError::Open(OpenError::Foreign) => "it is not tillhook's".to_owned(),
                TransferError::Open(OpenError::Newer(_)) => return error,
                TransferError::Unsound(damage) => format!("it is damaged ({damage})"),
                other => format!("it is damaged or unreadable ({other})"),
            };
            TransferError::BadBackup(file.to_owned(), problem)
        })?;
        match Self::is_shared_location(location) {
            #[cfg(feature = "postgres")]
            true => into_postgres(location, file, progress).await,
            false if !location.contains("://") => into_file(location.as_ref(), file).await,
            _ => {
                drop(progress);
                Err(OpenError::Location(UNKNOWN_LOCATION.to_owned()).into())
            }
        }
    }
}

async fn into_file(database: &Path, file: &Path) -> Result<Restored, TransferError> {
    network::refuse(database)?;
    let lock = match Lock::take(database) {
        Err(OpenError::InUse(_)) => return Err(TransferError::InUse),
        other => other?,
    };
    // The name is fixed, so that what a killed restore left is reused.
    let path = beside(&lock.real, "-restoring");
    let unwritable = |cause| TransferError::File(path.clone(), cause);
    _ = fs::remove_file(&path);
    let draft = open_private(&path).map_err(unwritable)?;
    let _removed = tempfile::TempPath::try_from_path(&path).map_err(unwritable)?;
    let to = draft_from(file, &path, CURRENT).await?;
    to.execute(MARK_AS_BACKUP, &[])?;
    to.execute("COMMIT", &[])?;
    drop(to);
    let contents = check(&path).await?;
    draft.sync_all().map_err(unwritable)?;
    let kept = replace(&lock, &path).map_err(|cause| TransferError::NotReplaced(database.to_owned(), cause))?;
    Ok(Restored { contents, kept: kept.map(|kept| kept.display().to_string()) })
}

#[cfg(feature = "postgres")]
async fn into_postgres(url: &str, file: &Path, progress: impl FnMut(u64, u64)) -> Result<Restored, TransferError> {
    use crate::store::{driver::Tx, postgres::Replacement};

    let from = super::copy::Upgraded::of(file).await?;
    let Replacement { session, kept } = Replacement::begin(url).await?.ok_or(TransferError::InUse)?;
    let to = Tx::on(session.clone());
    let contents = from.fill(&to, progress).await?;
    to.execute(MARK_AS_BACKUP, &[])?;
    session.commit().await?;
    Ok(Restored { contents, kept })
}
