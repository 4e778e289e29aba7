//! One pass over a payload that keeps only the fields asked for.
//!
//! Fixed structs would fail a whole event on one field of the wrong type, and a full tree costs an allocation for each
//! of the hundreds of fields that nobody reads.

use std::{borrow::Cow, fmt};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// The deepest field that the ledger reads is eight levels down. Deeper values are skipped without recursion.
const MAX_DEPTH: u8 = 10;

/// The part of a JSON value that was asked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
    /// A fraction, a huge number, or something nested too deeply.
    Other,
}

/// Parses `body` and hands the fields whose names are `wanted`, at any depth, to `then`. All of `metadata` is kept.
///
/// Invalid UTF-8 and lone surrogates read as U+FFFD, so that an odd character in a name costs nothing else.
pub(crate) fn with<T>(body: &[u8], wanted: fn(&str) -> bool, then: impl FnOnce(&Json) -> T) -> Option<T> {
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    if let Some(json) = str::from_utf8(body).ok().and_then(|text| parse(text, wanted)) {
        return Some(then(&json));
    }
    let mended = without_lone_surrogates(&String::from_utf8_lossy(body));
    parse(&mended, wanted).map(|json| then(&json))
}

fn parse(text: &str, wanted: fn(&str) -> bool) -> Option<Json<'_>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let json = Pruner { wanted, depth: MAX_DEPTH }.deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| json)
}

fn without_lone_surrogates(text: &str) -> String {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        let (plain, escape) = rest.split_at(at);
        mended.push_str(plain);
        let (length, replacement) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, None),
            (Some(0xD800..=0xDFFF), _) => (6, Some("\u{FFFD}")),
            _ if escape.starts_with("\\\\") => (2, None),
            _ => (1, None),
        };
        let (head, tail) = escape.split_at(length);
        mended.push_str(replacement.unwrap_or(head));
        rest = tail;
    }
    mended + rest
}

impl<'a> Json<'a> {
    /// The field called `name`, which is null if absent. Of two with one name the last counts, as in Stripe's SDKs.
    pub fn get(&self, name: &str) -> &Json<'a> {
        let Json::Object(fields) = self else { return &Json::Null };
        fields.iter().rev().find(|(key, _)| key == name).map_or(&Json::Null, |(_, value)| value)
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::Text(text) = self { Some(text) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Json::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn boolean(&self) -> Option<bool> {
        if let Json::Bool(value) = self { Some(*value) } else { None }
    }

    /// Turns an object into what it was before a change, given the event's `previous_attributes`.
    pub fn undo(&mut self, previous: &Json<'a>) {
        match (self, previous) {
            (Json::Object(fields), Json::Object(changes)) if !changes.is_empty() => {
                // By name, so that a huge object is not searched once for each of its fields.
                let mut by_name: std::collections::BTreeMap<_, _> = fields.drain(..).collect();
                for (name, old) in changes {
                    by_name.entry(name.clone()).or_insert(Json::Null).undo(old);
                }
                fields.extend(by_name);
            }
            (Json::List(entries), Json::List(old)) if entries.len() == old.len() => {
                entries.iter_mut().zip(old).for_each(|(entry, old)| entry.undo(old));
            }
            (value, old) => *value = old.clone(),
        }
    }
}

#[derive(Clone, Copy)]
struct Pruner {
    wanted: fn(&str) -> bool,
    depth: u8,
}

impl<'a> DeserializeSeed<'a> for Pruner {
    type Value = Json<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<Json<'a>, D::Error> {
        match self.depth.checked_sub(1) {
            Some(depth) => parser.deserialize_any(Pruner { depth, ..self }),
            None => parser.deserialize_ignored_any(IgnoredAny).map(|_| Json::Other),
        }
    }
}

impl<'a> Visitor<'a> for Pruner {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(value.try_into().map_or(Json::Other, Json::Integer))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Json<'a>, E> {
        Ok(Json::Other)
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::Text(Cow::Borrowed(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json<'a>, E> {
        Ok(Json::Text(Cow::Owned(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Json<'a>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = list.next_element_seed(self)? {
            entries.push(entry);
        }
        Ok(Json::List(entries))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Json<'a>, A::Error> {
        let mut fields = Vec::new();
        while let Some(Json::Text(name)) = object.next_key_seed(Pruner { depth: 1, ..self })? {
            if (self.wanted)(&name) {
                let pruner = if name == "metadata" { Pruner { wanted: |_| true, ..self } } else { self };
                fields.push((name, object.next_value_seed(pruner)?));
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Json::Object(fields))
    }
}
