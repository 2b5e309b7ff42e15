//! R7: the shape of a value's type, so that an entry written by a build with other fields is a miss.
//!
//! The type is asked to deserialize itself, and what it asks for is noted. A made-up value could be refused (a date,
//! say), so none is ever given: each run is steered down one path of fields and then fails on purpose.

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, Visitor};
use xxhash_rust::xxh3::Xxh3;

/// Bounds for types that contain themselves in ways that have no name.
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 20_000;

/// A digest of the type's fields and variants, with the types of each.
pub(super) fn of<V: DeserializeOwned>() -> u64 {
    let (mut digest, mut pending) = (Xxh3::new(), vec![Vec::new()]);
    for _ in 0..MAX_NODES {
        let Some(path) = pending.pop() else { break };
        let mut seen = Seen::default();
        let _ = V::deserialize(Tracer { path: &path, seen: &mut seen });
        digest.update(format!("{path:?}{}", seen.what).as_bytes());
        if path.len() < MAX_DEPTH {
            pending.extend((0..seen.children).map(|child| [path.as_slice(), &[child]].concat()));
        }
    }
    digest.digest()
}

/// What was at the end of the path.
#[derive(Default)]
struct Seen {
    what: String,
    children: usize,
    /// The structs and enums on the way there.
    within: Vec<String>,
}

struct Tracer<'a> {
    path: &'a [usize],
    seen: &'a mut Seen,
}

impl<'a> Tracer<'a> {
    /// Steps into the child that the path names, or notes what is here and ends the run.
    fn step(self, what: &str, children: usize) -> Result<(usize, Self), Error> {
        match self.path.split_first() {
            Some((&child, path)) => Ok((child, Self { path, seen: self.seen })),
            None => {
                (self.seen.what, self.seen.children) = (what.to_owned(), children);
                Err(Error::custom("traced"))
            }
        }
    }

    /// The type's own name only guards against recursion. Renaming it changes nothing that is stored.
    fn named(self, name: &str, parts: &'static [&'static str]) -> Result<Child<'a>, Error> {
        let (what, id) = (format!("{parts:?}"), format!("{name}{parts:?}"));
        let again = self.seen.within.contains(&id);
        self.seen.within.push(id);
        let (child, tracer) = self.step(&what, if again { 0 } else { parts.len() })?;
        Ok(Child { name: parts.get(child).copied(), tracer: Some(tracer) })
    }
}

/// Offers one field, variant or element.
struct Child<'a> {
    name: Option<&'static str>,
    tracer: Option<Tracer<'a>>,
}

impl<'a> Child<'a> {
    fn tracer(&mut self) -> Result<Tracer<'a>, Error> {
        self.tracer.take().ok_or_else(|| Error::custom("traced"))
    }
}

macro_rules! leaves {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            self.step(stringify!($method), 0).and(Err(Error::custom("traced")))
        }
    )*};
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    leaves!(
        deserialize_any deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32 deserialize_f64
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf deserialize_unit
        deserialize_identifier deserialize_ignored_any
    );

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.step("option", 1)?.1)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self.step("newtype", 1)?.1)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Elements { skip: 0, tracer: Some(self.step("seq", 1)?.1) })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        let (skip, tracer) = self.step(&format!("tuple{length}"), length)?;
        visitor.visit_seq(Elements { skip, tracer: Some(tracer) })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Child { name: None, tracer: Some(self.step("map", 1)?.1) })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.named(name, fields)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.named(name, variants)?)
    }
}

/// The elements of a tuple before the traced one, and the key of a map, have to be given. A zero or an empty text
/// serves for the usual ones; past any other the trace stops.
fn filler<'de, S: DeserializeSeed<'de>>(seed: S) -> Result<S::Value, Error> {
    struct Filler;
    impl<'de> Deserializer<'de> for Filler {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_u8(0)
        }

        fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.visit_str("")
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }
    seed.deserialize(Filler)
}

struct Elements<'a> {
    skip: usize,
    tracer: Option<Tracer<'a>>,
}

impl<'de> de::SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.skip > 0 {
            self.skip -= 1;
            return filler(seed).map(Some);
        }
        self.tracer.take().map(|tracer| seed.deserialize(tracer)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Child<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match (self.name, &self.tracer) {
            (_, None) => Ok(None),
            (Some(name), _) => seed.deserialize(StrDeserializer::new(name)).map(Some),
            (None, _) => filler(seed).map(Some),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.tracer()?)
    }
}

impl<'de, 'a> de::EnumAccess<'de> for Child<'a> {
    type Error = Error;
    type Variant = Tracer<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Tracer<'a>), Error> {
        Ok((seed.deserialize(StrDeserializer::new(self.name.unwrap_or_default()))?, self.tracer()?))
    }
}

impl<'de> de::VariantAccess<'de> for Tracer<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.step("unit", 0).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
#[allow(dead_code)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::net::Ipv4Addr;

    use serde::Deserialize;

    use super::of;

    #[derive(Deserialize)]
    struct Order<T> {
        address: Ipv4Addr,
        placed: jiff::Timestamp,
        parts: Vec<Order<T>>,
        lines: BTreeMap<String, (u8, Status<T>)>,
    }

    #[derive(Deserialize)]
    enum Status<T> {
        Open,
        Sent { parcel: Option<T> },
    }

    #[derive(Deserialize)]
    struct Old {
        id: u32,
    }

    #[derive(Deserialize)]
    struct Renamed {
        id: u32,
    }

    #[derive(Deserialize)]
    struct Wider {
        id: u32,
        note: Option<String>,
    }

    #[derive(Deserialize)]
    struct Retyped {
        id: f64,
    }

    #[test]
    fn a_change_to_a_deeply_nested_field_changes_the_shape_and_a_new_name_does_not() {
        assert_eq!(of::<Order<Old>>(), of::<Order<Renamed>>());
        let shapes =
            BTreeSet::from([of::<Order<Old>>(), of::<Order<Wider>>(), of::<Order<Retyped>>(), of::<Old>()]);
        assert_eq!(shapes.len(), 4);
    }
}
