//! What a check asks of a database. It changes nothing.

use super::{
    OpenError, Store, StoreError,
    admission::{self, Mismatch, Occasion},
    driver::Tx,
    migrate::FORMAT,
    query::status,
};
use crate::{Settings, Status};

/// What is at a store's location.
pub(crate) enum Inspection {
    Empty,
    /// An earlier release wrote it, so this one can't read its tables yet.
    EarlierFormat(i64),
    Current {
        status: Status,
        mismatch: Option<Mismatch>,
    },
}

/// Whether `location` has a store that opening would neither make nor upgrade.
pub(crate) async fn is_current(location: &str) -> Result<bool, OpenError> {
    let Some(tx) = Store::look_at(location).await? else { return Ok(false) };
    Ok(earlier_format(&tx, Store::is_shared_location(location)).await?.is_none())
}

pub(crate) async fn inspect(location: &str, settings: &Settings) -> Result<Inspection, OpenError> {
    let is_shared = Store::is_shared_location(location);
    let Some(tx) = Store::look_at(location).await? else { return Ok(Inspection::Empty) };
    if let Some(format) = earlier_format(&tx, is_shared).await? {
        return Ok(Inspection::EarlierFormat(format));
    }
    let mismatch = admission::mismatch(&tx, settings, Occasion::Start, is_shared).await?;
    Ok(Inspection::Current { status: status::read(&tx).await?, mismatch })
}

/// The settings of a PostgreSQL server that no transaction can overrule.
#[cfg(feature = "postgres")]
#[derive(Default)]
pub(crate) struct ServerSettings {
    pub syncs: bool,
    pub is_read_only: bool,
    pub now: crate::clock::Millis,
}
#[cfg(feature = "postgres")]
mod server {
    use super::ServerSettings;
    use crate::store::{
        OpenError,
        driver::Tx,
        postgres::Postgres,
        probe::{self, Probe},
        value::from_columns,
    };

    from_columns!(ServerSettings: syncs, is_read_only, now);

    impl ServerSettings {
        /// Fails where a start on this database would.
        pub async fn at(url: &str) -> Result<Self, OpenError> {
            let sql = "SELECT current_setting('fsync') = 'on',
                           pg_is_in_recovery() OR current_setting('default_transaction_read_only') = 'on',
                           CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";
            Ok(Tx::on(Postgres::inspect(url).await?).first(sql, &[]).await?.unwrap_or_default())
        }

        /// Fails if a store of the present format would take no event, as on a full disk. It changes nothing.
        pub async fn rehearse_event(url: &str) -> Result<(), OpenError> {
            let tx = Tx::on(Postgres::rehearse(url).await?);
            let has_store = tx.first("SELECT to_regclass('format') IS NOT NULL", &[]).await? == Some(true);
            if has_store && super::earlier_format(&tx, true).await?.is_none() {
                probe::write(&tx, Probe::Real)?;
                // The writes travel with this.
                tx.now().await?;
            }
            Ok(())
        }
    }
}

pub(super) async fn earlier_format(tx: &Tx, is_shared: bool) -> Result<Option<i64>, StoreError> {
    let sql = if is_shared { "SELECT version FROM format" } else { "SELECT user_version FROM pragma_user_version" };
    Ok(tx.first(sql, &[]).await?.filter(|format| *format < FORMAT as i64))
}

/// Why a server couldn't store events in the SQLite file at `path`, if it couldn't. It changes nothing.
#[cfg(feature = "sqlite")]
pub(crate) fn file_fault(path: &std::path::Path) -> Option<String> {
    use nix::unistd::{AccessFlags, access};

    use super::sqlite::{lock, moved, network};

    if let Err(error) = network::refuse(path) {
        return Some(error.to_string());
    }
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let name = path.display();
    if !real.exists() && lock::is_held(&real) {
        return Some(format!("{name} was moved or deleted under the running server; put it back"));
    }
    if real.exists() {
        if let Err(error) = moved::refuse(&real) {
            return Some(error.to_string());
        }
        if let Err(cause) = access(&real, AccessFlags::W_OK) {
            return Some(format!("can't write {name}: {}; give tillhook's user that file", cause.desc()));
        }
    }
    let (folder, cause) = failed_write(&real)?;
    let remedy = if is_lack_of_room(&cause) { "free some disk space" } else { "give tillhook's user that folder" };
    Some(format!("can't write in {}: {cause}; {remedy}", folder.display()))
}

/// Whether `location` is a file on a disk that is full.
pub(crate) fn is_disk_full(location: &str) -> bool {
    #[cfg(feature = "sqlite")]
    if !Store::is_shared_location(location) {
        return failed_write(location.as_ref()).is_some_and(|(_, cause)| is_lack_of_room(&cause));
    }
    _ = location;
    false
}

/// Tries to write a little beside a database. If that fails, gives the folder and the cause.
#[cfg(feature = "sqlite")]
fn failed_write(database: &std::path::Path) -> Option<(std::path::PathBuf, std::io::Error)> {
    use std::io::Write;

    let database = std::path::absolute(database).ok()?;
    let folder = database.ancestors().skip(1).find(|folder| folder.exists())?;
    // Noise, since some file systems compress.
    let mut noise = vec![0; super::sqlite::LEAST_ROOM_BYTES as usize];
    fastrand::fill(&mut noise);
    let written =
        tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&noise).and_then(|()| file.sync_all()));
    Some((folder.to_owned(), written.err()?))
}

#[cfg(feature = "sqlite")]
fn is_lack_of_room(cause: &std::io::Error) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

    matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
