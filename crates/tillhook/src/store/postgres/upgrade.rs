//! Making a schema or bringing it up to date, beside the instances that are using it.

use tokio_postgres::error::SqlState;

use super::{schema::Schema, session::Session, survey::Survey};
use crate::store::{OpenError, migrate};

pub(super) enum Upgrade {
    Done,
    /// Another session, such as a backup, holds a table. The transaction has failed, and changed nothing.
    Blocked(String),
}

/// `session` must hold the lock that makes instances take turns. The caller commits.
pub(super) async fn run(session: &Session, schema: &Schema, survey: &Survey) -> Result<Upgrade, OpenError> {
    session.script("SET LOCAL statement_timeout = 0".to_owned());
    // `IF NOT EXISTS` would need the right to make schemas even where an administrator has made ours.
    if !survey.has_schema {
        session.script(format!("CREATE SCHEMA {schema}"));
    }
    if survey.format.is_none() {
        session.script("CREATE TABLE format (version BIGINT NOT NULL)".to_owned());
    }
    session.script(include_str!("lock.sql").to_owned());
    match session.send().await {
        Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            return Ok(Upgrade::Blocked(super::session::describe(&error)));
        }
        locked => locked?,
    };
    for step in migrate::steps_after(survey.format.unwrap_or(0))? {
        session.script(step.postgres.to_owned());
    }
    session.script(include_str!("tuning.sql").to_owned());
    for function in [include_str!("guard.sql"), include_str!("accept.sql"), include_str!("look_up.sql")] {
        session.script(schema.qualify(function));
    }
    // `guard.sql` says why this is no `UPDATE`.
    session.script(format!("TRUNCATE format; INSERT INTO format VALUES ({})", migrate::FORMAT));
    session.send().await?;
    Ok(Upgrade::Done)
}
