//! Compiles an Avro schema into a table of types that the reader follows.
//!
//! `apache-avro`'s schemas will not do: they drop the attributes of primitives, which is where Kafka Connect says what
//! a number counts.

use foldhash::HashMap;
use serde_json::Value as Json;

use crate::decode::reader::Name;
use crate::decode::value::{TimeKind, Unit};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchemaError {
    #[error("the Avro schema is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("the Avro schema has no type named `{0}`")]
    UnknownType(String),
    #[error("the Avro schema needs {expected} in {found}")]
    Shape { expected: &'static str, found: Json },
}

#[derive(Clone, Copy)]
pub(crate) struct TypeId(u32);

pub(crate) enum Type {
    Null,
    Boolean,
    Integer,
    Time(TimeKind),
    Float,
    Double,
    String,
    /// `bytes`, or with a size, `fixed`.
    Binary(Option<usize>, Binary),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<(Name, TypeId)>),
}

#[derive(Clone, Copy)]
pub(crate) enum Binary {
    Bytes,
    Decimal {
        scale: i32,
    },
    /// Each value carries its scale.
    BigDecimal,
    Uuid,
}

pub(crate) struct Schema {
    types: Vec<Type>,
    /// Kafka Connect's name and parameters for each type, or nulls.
    connect: Vec<(Json, Json)>,
    pub root: TypeId,
}

impl Schema {
    /// Each of `references` defines names for those after it, and for `text`.
    pub fn parse<'a>(text: &'a str, references: impl IntoIterator<Item = &'a str>) -> Result<Self, SchemaError> {
        let schema = Self { types: Vec::new(), connect: Vec::new(), root: TypeId(0) };
        let mut compiler = Compiler { schema, names: HashMap::default() };
        for text in references.into_iter().chain([text]) {
            compiler.schema.root = compiler.compile(&serde_json::from_str(text)?, "")?;
        }
        Ok(compiler.schema)
    }

    #[inline]
    pub fn get(&self, id: TypeId) -> &Type {
        &self.types[id.0 as usize]
    }

    pub fn connect_type(&self, id: TypeId) -> (Option<&str>, &Json) {
        let (name, parameters) = &self.connect[id.0 as usize];
        (name.as_str(), parameters)
    }

    /// For a union, its first type that is not null.
    pub fn without_null(&self, id: TypeId) -> TypeId {
        let Type::Union(options) = self.get(id) else { return id };
        options.iter().copied().find(|&option| !matches!(self.get(option), Type::Null)).unwrap_or(id)
    }
}

struct Compiler {
    schema: Schema,
    names: HashMap<String, TypeId>,
}

impl Compiler {
    fn compile(&mut self, json: &Json, namespace: &str) -> Result<TypeId, SchemaError> {
        let lacks = |expected| SchemaError::Shape { expected, found: json.clone() };
        let type_name = match (json, &json["type"]) {
            (Json::String(name), _) | (_, Json::String(name)) => name.as_str(),
            (Json::Array(options), _) => {
                let options = options.iter().map(|option| match self.compile(option, namespace)? {
                    id if matches!(self.schema.get(id), Type::Union(_)) => {
                        Err(lacks("no union directly inside a union"))
                    }
                    id => Ok(id),
                });
                let union = Type::Union(options.collect::<Result<_, _>>()?);
                return Ok(self.add(union, json));
            }
            (_, Json::Null) => return Err(lacks("a `type`")),
            (_, inner) => return self.compile(inner, namespace),
        };
        let logical = json["logicalType"].as_str().unwrap_or_default();
        let binary = || match logical {
            "decimal" => {
                let scale = json.get("scale").map_or(Some(0), |scale| i32::try_from(scale.as_i64()?).ok());
                Ok(Binary::Decimal { scale: scale.ok_or_else(|| lacks("a whole `scale`"))? })
            }
            "big-decimal" => Ok(Binary::BigDecimal),
            "uuid" => Ok(Binary::Uuid),
            _ => Ok::<_, SchemaError>(Binary::Bytes),
        };
        let compiled = match type_name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => time_kind(logical).map_or(Type::Integer, Type::Time),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Binary(None, binary()?),
            "array" => Type::Array(self.compile(json.get("items").ok_or_else(|| lacks("`items`"))?, namespace)?),
            "map" => Type::Map(self.compile(json.get("values").ok_or_else(|| lacks("`values`"))?, namespace)?),
            "fixed" | "enum" | "record" | "error" => {
                let name = json["name"].as_str().ok_or_else(|| lacks("a `name`"))?;
                let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
                // The name comes first, as a record may hold itself.
                let id = self.add(Type::Null, json);
                self.names.insert(name.clone(), id);
                self.schema.types[id.0 as usize] = match type_name {
                    "fixed" => {
                        Type::Binary(Some(json["size"].as_u64().ok_or_else(|| lacks("a `size`"))? as usize), binary()?)
                    }
                    "enum" => {
                        Type::Enum(serde_json::from_value(json["symbols"].clone()).map_err(|_| lacks("`symbols`"))?)
                    }
                    _ => {
                        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                        let fields = json["fields"].as_array().ok_or_else(|| lacks("`fields`"))?.iter().map(|field| {
                            let name = field["name"].as_str().ok_or_else(|| lacks("a `name` for each field"))?;
                            Ok((Name::new(name), self.compile(&field["type"], namespace)?))
                        });
                        Type::Record(fields.collect::<Result<_, SchemaError>>()?)
                    }
                };
                return Ok(id);
            }
            name => {
                let id = self.names.get(&full_name(name, namespace)).or_else(|| self.names.get(name));
                return id.copied().ok_or_else(|| SchemaError::UnknownType(name.to_owned()));
            }
        };
        Ok(self.add(compiled, json))
    }

    fn add(&mut self, compiled: Type, json: &Json) -> TypeId {
        self.schema.types.push(compiled);
        self.schema.connect.push((json["connect.name"].clone(), json["connect.parameters"].clone()));
        TypeId(self.schema.types.len() as u32 - 1)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn time_kind(logical: &str) -> Option<TimeKind> {
    Some(match logical.strip_prefix("local-").unwrap_or(logical) {
        "date" => TimeKind::Date,
        "time-millis" => TimeKind::OfDay(Unit::Millis),
        "time-micros" => TimeKind::OfDay(Unit::Micros),
        "timestamp-millis" => TimeKind::Timestamp(Unit::Millis),
        "timestamp-micros" => TimeKind::Timestamp(Unit::Micros),
        "timestamp-nanos" => TimeKind::Timestamp(Unit::Nanos),
        _ => return None,
    })
}
