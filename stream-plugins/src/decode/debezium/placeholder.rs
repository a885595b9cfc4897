//! Knows the forms in which Debezium says that a TOASTed value has not changed.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde_json::json;

use crate::decode::value::Value;

pub(super) struct Placeholder {
    bytes: Vec<u8>,
    /// For text and JSON, bytes in either encoding, and hstore as JSON text.
    texts: [String; 4],
    /// For arrays and hstore as a map, as compact JSON.
    nested: [String; 6],
}

impl Placeholder {
    /// Takes the connector's `unavailable.value.placeholder`.
    pub fn new(setting: &str) -> Self {
        let bytes = setting.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok()).unwrap_or(setting.into());
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let (base64, hex, map) = (BASE64_STANDARD.encode(&bytes), hex::encode(&bytes), json!({ &text: text }));
        let numbers: Vec<_> = bytes.iter().map(|byte| byte.cast_signed()).collect();
        let uuid = uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string();
        let nested = [json!([text]), json!([base64]), json!([hex]), json!(numbers), json!([uuid]), map.clone()];
        Self { nested: nested.map(|json| json.to_string()), texts: [text, base64, hex, map.to_string()], bytes }
    }

    #[inline]
    pub fn matches(&self, value: Value) -> bool {
        match value {
            Value::Text(text) => self.texts.iter().any(|known| known == text),
            Value::Bytes(bytes) => bytes == self.bytes,
            Value::Json(json) => self.nested.iter().any(|known| known == json),
            _ => false,
        }
    }
}
