//! What every route is given, and the list in which most of them answer.

use serde_json::json;

use super::account::Account;
use super::query::Query;

/// One authorised GET.
pub(super) struct ReadRequest<'a> {
    pub(super) account: &'a Account,
    pub(super) account_id: &'a str,
    pub(super) path: &'a str,
    pub(super) query: Query,
    pub(super) now: i64,
    pub(super) hides_subscribers: bool,
}

pub(super) fn list_body(path: &str, objects: &[String], has_more: bool) -> String {
    format!(r#"{{"object":"list","data":[{}],"has_more":{has_more},"url":{}}}"#, objects.join(","), json!(path))
}
