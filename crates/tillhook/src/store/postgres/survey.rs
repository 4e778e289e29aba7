//! What a schema holds, and whether this user can keep a store in it.

use super::{schema::Schema, session::Session};
use crate::store::{OpenError, StoreError, migrate};

/// `SQL_ASCII` converts nothing, so it too gives back any text as it was written.
const ENCODINGS: [&str; 2] = ["UTF8", "SQL_ASCII"];

pub(super) struct Survey {
    /// `None` if the schema has no tables.
    pub format: Option<i64>,
    pub has_schema: bool,
    /// False also where they name another schema, as they do once this one has been renamed.
    pub has_functions: bool,
    pub tables: Vec<String>,
    encoding: String,
    user: String,
    database: String,
    /// Whether the user may make tables in the schema, or else the schema itself.
    may_create: bool,
    unwritable: Vec<String>,
    unowned: Vec<String>,
}

impl Survey {
    /// Refuses another program's schema, and that of a later release.
    pub async fn take(session: &Session, schema: &Schema) -> Result<Self, OpenError> {
        let sql = format!(
            "WITH ours AS (SELECT oid FROM pg_namespace WHERE nspname = '{name}'),
                 tables AS (SELECT oid, relname::text AS name, relowner FROM pg_class
                            WHERE relnamespace = (SELECT oid FROM ours) AND relkind IN ('r', 'p'))
             SELECT EXISTS (SELECT FROM ours) AS has_schema,
                 (SELECT count(*) = 2 FROM pg_proc WHERE pronamespace = (SELECT oid FROM ours)
                     AND proname IN ('accept', 'look_up') AND strpos(prosrc, '{schema}.require_format') > 0) AS has_functions,
                 ARRAY(SELECT name FROM tables) AS tables,
                 current_setting('server_encoding') AS encoding,
                 quote_ident(current_user) AS role,
                 quote_ident(current_database()) AS database,
                 coalesce((SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') FROM ours),
                          has_database_privilege(current_database(), 'CREATE')) AS may_create,
                 ARRAY(SELECT DISTINCT name FROM tables, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS action
                       WHERE NOT has_table_privilege(oid, action)) AS unwritable,
                 ARRAY(SELECT name FROM tables WHERE NOT pg_has_role(relowner, 'USAGE')) AS unowned",
            name = schema.name()
        );
        let row = session.ask(sql).await?.pop().ok_or_else(|| StoreError::data("the catalog gave no row"))?;
        let tables: Vec<String> = row.try_get("tables")?;
        Ok(Self {
            format: format(session, schema, &tables).await?,
            has_schema: row.try_get("has_schema")?,
            has_functions: row.try_get("has_functions")?,
            tables,
            encoding: row.try_get("encoding")?,
            user: row.try_get("role")?,
            database: row.try_get("database")?,
            may_create: row.try_get("may_create")?,
            unwritable: row.try_get("unwritable")?,
            unowned: row.try_get("unowned")?,
        })
    }

    /// Whether a start has nothing to make or change.
    pub fn is_current(&self) -> bool {
        self.has_functions && self.format == Some(migrate::FORMAT as i64)
    }

    /// Refuses a database in which a server could not do its work.
    pub fn require_usable(&self, schema: &Schema) -> Result<(), OpenError> {
        let Self { encoding, user, database, .. } = self;
        // A table that an administrator has added to the schema is none of our business.
        let ours = |name: &&String| migrate::TABLES.contains(&name.as_str());
        let problem = if !ENCODINGS.contains(&encoding.as_str()) {
            format!(
                "its encoding is {encoding}, which can't hold every name and reference; use a database made with \
                 `CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0`, and move any data there with `tillhook backup`"
            )
        } else if !self.has_schema && !self.may_create {
            format!(
                "the user {user} can't create the schema {schema}; have an administrator run \
                 `CREATE SCHEMA {schema} AUTHORIZATION {user}` or `GRANT CREATE ON DATABASE {database} TO {user}`"
            )
        } else if !self.is_current() && !self.may_create {
            format!(
                "the user {user} can't create tables in the schema {schema}; have an administrator run \
                 `GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}`"
            )
        } else if let Some(table) = self.unowned.iter().find(ours).filter(|_| !self.is_current()) {
            format!("the user {user} doesn't own the table {table}, which must be upgraded; start once as its owner")
        } else if let Some(table) = self.unwritable.iter().find(ours) {
            format!(
                "the user {user} can't read and write the table {table}; have an administrator run \
                 `GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {user}`"
            )
        } else {
            return Ok(());
        };
        Err(OpenError::Refused(problem))
    }
}

async fn format(session: &Session, schema: &Schema, tables: &[String]) -> Result<Option<i64>, OpenError> {
    if tables.is_empty() {
        return Ok(None);
    }
    if !tables.iter().any(|name| name == "format") {
        return Err(OpenError::Foreign);
    }
    let row = session.ask(format!("SELECT version FROM {schema}.format")).await?.pop();
    let row = row.ok_or_else(|| StoreError::unavailable("its format is blank, as during an upgrade; try again"))?;
    let format = row.try_get(0)?;
    migrate::steps_after(format)?;
    Ok(Some(format))
}
