//! Properties of the names of keys that are not text.

use forebay::NameBuffer;

use super::Part;
use crate::collation::Told;
use crate::fuzz::Target;

pub(crate) const NAMES: Target = (
    "names",
    names,
    &[
        b"-0042",
        b"18446744073709551615",
        b"-00.500",
        b"00Ff",
        b"2008-02-29",
        b"2006-02-15 05:03:42.120000Z",
        b"123E4567-e89b-12d3-a456-426614174000",
    ],
);

/// A name is a spelling of its own key, the quick test agrees with the slow way, and a possible key can be bound.
fn names(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let parts = [
        Part::Integer { unsigned: false },
        Part::Integer { unsigned: true },
        Part::Decimal { scale: 2 },
        Part::Bytes,
        Part::Date,
        Part::DateTime { years: 1970..=2106 },
        Part::Uuid,
    ];
    let is_named = |part: &&Part| {
        let named = name(part, text);
        assert!(!part.is_own_name(text) || named.as_ref().is_some_and(|(own, _)| own == text));
        let Some((own, possible)) = named else { return false };
        assert_eq!(name(part, &own), Some((own.clone(), possible)));
        assert!(!possible || (part.value(text).is_ok() && part.value(&own).is_ok()));
        true
    };
    parts.iter().filter(is_named).count() > 0
}

fn name(part: &Part, text: &str) -> Option<(String, bool)> {
    let mut buffer = NameBuffer::new();
    let possible = part.write_name(text, &Told::default(), &mut buffer).ok()??;
    Some((String::from_utf8(buffer.to_vec()).unwrap(), possible))
}
