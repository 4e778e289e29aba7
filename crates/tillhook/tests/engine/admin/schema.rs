//! Checks replies against the OpenAPI document. It is stricter than JSON Schema: a field that isn't described is a fault.

use std::collections::BTreeSet;

use serde_json::Value;

pub fn check_reply(document: &Value, method: &str, path: &str, code: u16, media_type: &str, body: &Value) {
    let response = if code == 200 {
        let fits = |template: &str| {
            let same = |(template, part): (&str, &str)| template == part || template.starts_with('{');
            template.split('/').count() == path.split('/').count() && template.split('/').zip(path.split('/')).all(same)
        };
        let paths = document["paths"].as_object().unwrap();
        let operation = paths.iter().filter(|(template, _)| fits(template)).find_map(|(_, item)| item.get(method));
        &operation.unwrap_or_else(|| panic!("{method} {path} is not described"))["responses"]["200"]
    } else {
        assert_eq!(body["status"], code, "{method} {path}");
        &document["components"]["responses"]["Problem"]
    };
    let essence = |media_type: &str| media_type.split(';').next().unwrap().to_owned();
    let content =
        response["content"].as_object().unwrap().iter().find(|(known, _)| essence(known) == essence(media_type));
    let (_, content) = content.unwrap_or_else(|| panic!("{method} {path} gave {code} as {media_type}"));
    check(document, &content["schema"], body).unwrap_or_else(|fault| panic!("{method} {path}: {fault}"));
}

pub fn resolve<'a>(document: &'a Value, reference: &str) -> &'a Value {
    document.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} leads nowhere"))
}

fn check(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let described = fields(document, schema, value)?;
    let mut names = value.as_object().into_iter().flat_map(|object| object.keys());
    names.find(|name| !described.contains(*name)).map_or(Ok(()), |name| Err(format!("{name} is not described")))
}

/// Checks `value`, and gives those of its fields that `schema` describes.
fn fields(document: &Value, schema: &Value, value: &Value) -> Result<BTreeSet<String>, String> {
    let each = |keyword| schema[keyword].as_array().into_iter().flatten();
    if let Some(reference) = schema["$ref"].as_str() {
        return fields(document, resolve(document, reference), value);
    }
    if schema["allOf"].is_array() {
        let parts = each("allOf").map(|part| fields(document, part, value)).collect::<Result<Vec<_>, _>>()?;
        return Ok(parts.into_iter().flatten().collect());
    }
    if schema["oneOf"].is_array() {
        let (fit, unfit): (Vec<_>, Vec<_>) =
            each("oneOf").map(|one| fields(document, one, value)).partition(Result::is_ok);
        return <[_; 1]>::try_from(fit)
            .map_err(|_| format!("not just one choice fits: {unfit:?}"))
            .and_then(|[one]| one);
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    if schema["type"].is_null() {
        return Ok(value.as_object().into_iter().flat_map(|object| object.keys().cloned()).collect());
    }
    if schema["type"] != kind && !each("type").any(|one| one == kind)
        || schema["enum"].as_array().is_some_and(|all| !all.contains(value))
    {
        return Err(format!("{value} does not fit {schema}"));
    }
    if let Some(name) = each("required").find(|name| value.get(name.as_str().unwrap()).is_none()) {
        return Err(format!("{name} is missing"));
    }
    value.as_array().into_iter().flatten().try_for_each(|item| check(document, &schema["items"], item))?;
    let mut described = BTreeSet::new();
    for (name, field) in value.as_object().into_iter().flatten() {
        if let Some(schema) = schema["properties"].get(name).or(schema.get("additionalProperties")) {
            check(document, schema, field).map_err(|fault| format!("{name}: {fault}"))?;
            described.insert(name.clone());
        }
    }
    Ok(described)
}
