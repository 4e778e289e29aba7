//! The real statements and transactions on a database in memory, with no thread of its own, for the simulator.

use std::{future::ready, sync::Arc};

use futures_util::future::BoxFuture;

use super::connection::Handle;
use crate::store::{
    driver::{Access, Driver, Job, Output},
    migrate,
};

/// Far more than the store has statements.
const CACHED_STATEMENTS: usize = 512;

pub(crate) struct Memory(Arc<Handle>);

impl Memory {
    pub fn new() -> Self {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        connection.execute_batch("PRAGMA temp_store = MEMORY").unwrap();
        migrate::steps_after(0).unwrap().iter().for_each(|step| connection.execute_batch(step).unwrap());
        Self(Handle::new(connection))
    }

    fn run(&self, job: Job) -> Output {
        self.0.command("BEGIN")?;
        let output = self.0.run(job);
        self.0.command(if output.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        output
    }
}

impl Driver for Memory {
    fn transact(&self, _: Access, job: Job) -> BoxFuture<'_, Output> {
        Box::pin(ready(self.run(job)))
    }

    fn is_shared(&self) -> bool {
        false
    }
}
