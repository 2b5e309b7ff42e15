//! Turns rows into JSON bytes or, through serde, into the user's type.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor,
};
use serde::forward_to_deserialize_any;
use serde_json::Error;

use super::Value;
use super::json::RENDERED;

/// The names of a row's columns. A row may have more values than names: those are not shown.
pub(crate) struct Fields {
    names: Vec<String>,
    /// Each name as it is written in an object, with the comma before it and the colon after.
    labels: Vec<String>,
}

impl Fields {
    pub(crate) fn new(names: Vec<String>) -> Self {
        let label = |(index, name): (usize, &String)| {
            format!("{}{}:", if index == 0 { "" } else { "," }, serde_json::Value::from(name.as_str()))
        };
        Self { labels: names.iter().enumerate().map(label).collect(), names }
    }
}

pub(crate) fn decode_row<V: DeserializeOwned>(fields: &Fields, values: &[Value]) -> Result<V, Error> {
    V::deserialize(Row { fields, values })
}

pub(crate) fn decode_list<V: DeserializeOwned>(fields: &Fields, rows: &[&[Value]]) -> Result<V, Error> {
    V::deserialize(List { fields, rows })
}

struct List<'a> {
    fields: &'a Fields,
    rows: &'a [&'a [Value]],
}

impl<'de> Deserializer<'de> for List<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let rows = self.rows.iter().map(|values| Row { fields: self.fields, values });
        SeqDeserializer::new(rows).deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name != RENDERED {
            return visitor.visit_newtype_struct(self);
        }
        let mut json = vec![b'['];
        for (index, values) in self.rows.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            Row { fields: self.fields, values }.render(&mut json)?;
        }
        json.push(b']');
        visitor.visit_bytes(&json)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, _: &[&str], _: V) -> Result<V::Value, Error> {
        Err(Error::custom(format!("it is a list of rows, so use Vec<{name}>")))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[derive(Clone, Copy)]
struct Row<'a> {
    fields: &'a Fields,
    values: &'a [Value],
}

impl<'a> Row<'a> {
    fn render(self, json: &mut Vec<u8>) -> Result<(), Error> {
        json.push(b'{');
        for (index, (label, value)) in self.fields.labels.iter().zip(self.values).enumerate() {
            json.extend_from_slice(label.as_bytes());
            render(value, json).map_err(|cause| in_column(&self.fields.names[index], &cause))?;
        }
        json.push(b'}');
        Ok(())
    }

    fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        self.values.iter().take(self.fields.names.len()).map(Cell)
    }
}

fn render(value: &Value, json: &mut Vec<u8>) -> Result<(), Error> {
    match value {
        Value::Null => serde_json::to_writer(json, &()),
        Value::Int(number) => serde_json::to_writer(json, number),
        Value::UInt(number) => serde_json::to_writer(json, number),
        Value::Float(number) => serde_json::to_writer(json, number),
        Value::Double(number) => serde_json::to_writer(json, number),
        Value::Text(text) => serde_json::to_writer(json, text),
        Value::Bytes(bytes) => serde_json::to_writer(json, &BASE64.encode(bytes)),
        Value::Json(document) => {
            json.extend_from_slice(document.as_bytes());
            Ok(())
        }
        Value::NotUtf8 => Err(not_utf8()),
    }
}

fn not_utf8() -> Error {
    Error::custom("its text is not valid UTF-8")
}

fn in_column(name: &str, cause: &Error) -> Error {
    Error::custom(format!("column {name:?}: {cause}"))
}

impl<'de> IntoDeserializer<'de, Error> for Row<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Entries { row: self, next: 0 })
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name != RENDERED {
            return visitor.visit_newtype_struct(self);
        }
        let mut json = Vec::with_capacity(512);
        self.render(&mut json)?;
        visitor.visit_bytes(&json)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        SeqDeserializer::new(self.cells()).deserialize_any(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        n: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(n, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        seq map struct enum identifier ignored_any
    }
}

struct Entries<'a> {
    row: Row<'a>,
    next: usize,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.row
            .fields
            .names
            .get(self.next)
            .map(|name| seed.deserialize(StrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let index = self.next;
        self.next += 1;
        seed.deserialize(Cell(&self.row.values[index]))
            .map_err(|cause| in_column(&self.row.fields.names[index], &cause))
    }
}

/// One value. Left to itself it looks as it does in JSON; asked for a type, it converts where no data is lost.
struct Cell<'a>(&'a Value);

impl Cell<'_> {
    /// MariaDB and SQLite keep JSON as text, so text is a document if a structure is asked of it.
    fn structure<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Text(text) => document(text)?.deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }
}

fn document(text: &str) -> Result<serde_json::Value, Error> {
    serde_json::from_str(text)
}

impl<'de> IntoDeserializer<'de, Error> for Cell<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A DECIMAL, which is also what `SUM` returns, is text. It may be read as any number that it parses as.
macro_rules! numbers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.0 {
                Value::Text(text) => visitor.$visit(text.parse().map_err(Error::custom)?),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::UInt(number) => visitor.visit_u64(*number),
            // Through its shortest digits: a FLOAT of 0.1 is 0.1 in an f64 too, as it is in JSON.
            Value::Float(number) => visitor.visit_f64(number.to_string().parse().map_err(Error::custom)?),
            Value::Double(number) => visitor.visit_f64(*number),
            Value::Text(text) => visitor.visit_str(text),
            Value::Json(text) => document(text)?.deserialize_any(visitor),
            Value::Bytes(bytes) => visitor.visit_string(BASE64.encode(bytes)),
            Value::NotUtf8 => Err(not_utf8()),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if *self.0 == Value::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match *self.0 {
            Value::Int(number) => visitor.visit_bool(number != 0),
            Value::UInt(number) => visitor.visit_bool(number != 0),
            _ => self.deserialize_any(visitor),
        }
    }

    numbers! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_i128 visit_i128 deserialize_u128 visit_u128 deserialize_f32 visit_f32 deserialize_f64 visit_f64
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Json(text) => visitor.visit_str(text),
            Value::Bytes(bytes) => visitor.visit_bytes(bytes),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            _ => self.structure(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.structure(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.structure(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Text(text) if !text.starts_with(['{', '"']) => {
                visitor.visit_enum(StrDeserializer::new(text))
            }
            Value::Text(text) | Value::Json(text) => {
                document(text)?.deserialize_enum(name, variants, visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name != RENDERED {
            return visitor.visit_newtype_struct(self);
        }
        let mut json = Vec::new();
        render(self.0, &mut json)?;
        visitor.visit_bytes(&json)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! { char unit unit_struct tuple_struct identifier }
}
