//! The OpenAPI document, made from the routes' declarations.

use actix_web::web::Json;
use serde_json::{Value, json};

use super::route::{JSON, Need, Route};

pub fn routes() -> Vec<Route> {
    vec![Route::get("/openapi.json", Need::Public, "This document", async || Json(document(&super::all_routes())))]
}

fn document(routes: &[Route]) -> Value {
    let mut paths = json!({});
    for route in routes {
        let path = without_patterns(route.path);
        paths[&path][route.method.as_str().to_lowercase()] = operation(route, &path);
    }
    let error = json!({
        "type": "object",
        "required": ["code", "error"],
        "properties": {"code": {"type": "integer"}, "error": {"type": "string"}},
    });
    json!({
        "openapi": "3.0.3",
        "info": {"title": "Gamay", "description": env!("CARGO_PKG_DESCRIPTION"), "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "securitySchemes": {
                "basic": {"type": "http", "scheme": "basic"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
            "responses": {"Error": {"description": "A refusal or a failure", "content": {JSON: {"schema": error}}}},
        },
    })
}

/// `/files/{name:.*}` becomes `/files/{name}`.
fn without_patterns(path: &str) -> String {
    let plain = |part: &str| part.split_once(':').map_or_else(|| part.to_owned(), |(name, _)| format!("{name}}}"));
    path.split('/').map(plain).collect::<Vec<_>>().join("/")
}

fn operation(route: &Route, path: &str) -> Value {
    let error = json!({"$ref": "#/components/responses/Error"});
    let words = path.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut operation = json!({
        "operationId": words.fold(route.method.as_str().to_lowercase(), |id, word| format!("{id}_{word}")),
        "summary": route.summary,
        "parameters": parameters(route, path),
        "responses": {"200": {"description": "Success", "content": {route.reply: {}}}, "default": error},
        "security": [],
    });
    if let Some((media_type, meaning)) = route.body {
        operation["requestBody"] = json!({"description": meaning, "content": {media_type: {}}});
    }
    let (right, scope, needs) = match route.need {
        Need::Public => return operation,
        Need::SignedIn => (None, "user", "any user's credentials, and shows what that user may read".to_owned()),
        Need::Table(right) | Need::TableIn(_, right) => (Some(right), "table", format!("{right} on the table")),
        Need::Schema(right) => (Some(right), "table", format!("{right} on the table of the schema's name")),
        Need::Node(right) => (Some(right), "node", format!("{right} on `*`")),
    };
    operation["description"] = format!("Needs {needs}.").into();
    operation["security"] = json!([{"basic": []}, {"bearer": []}]);
    operation["x-gamay-needs"] = json!({"right": right.map(|right| right.to_string()), "scope": scope});
    operation
}

fn parameters(route: &Route, path: &str) -> Value {
    let parameter = |name: &str, place: &str, is_required: bool, meaning: &str| json!({"name": name, "in": place, "required": is_required, "description": meaning, "schema": {"type": "string"}});
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.map(|name| match name {
        "table" => parameter(name, "path", true, "The table's name, which may end in `_REALTIME` or `_OFFLINE`"),
        "job" => parameter(name, "path", true, "The job's id"),
        _ => parameter(name, "path", true, &format!("The {name}'s name")),
    });
    let table_type = path.contains("{table}").then(|| parameter("type", "query", false, "`REALTIME` or `OFFLINE`"));
    let declared = route.parameters.iter().map(|it| parameter(it.name, it.place, it.is_required, it.meaning));
    in_path.chain(table_type).chain(declared).collect()
}
