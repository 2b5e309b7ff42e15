//! Has the server convert keys to UTF-8, since only its own tables are sure to agree with what clients are sent.

use mysql_async::Row;

use crate::feed::session::{Fault, Session};
use crate::feed::touched::{Part, Values};

/// Keys have at most 16 parts, and a statement at most 4,096 columns.
const KEYS_A_STATEMENT: usize = 128;

/// Replaces each [`Part::Foreign`]. One that the server refuses stays as it is.
pub(super) async fn to_utf8(mut keys: Vec<Values>, session: &mut Session) -> Result<Vec<Values>, Fault> {
    let mut foreign = Vec::from_iter(
        keys.extract_if(.., |key| key.parts().any(|part| matches!(part, Part::Foreign { .. }))),
    );
    for chunk in foreign.chunks_mut(KEYS_A_STATEMENT) {
        let columns: Vec<_> = chunk.iter().flat_map(Values::parts).filter_map(conversion).collect();
        let row: Row = match session.one(&format!("SELECT {}", columns.join(", "))).await {
            Err(fault) if fault.code().is_some() => break,
            row => row?,
        };
        let mut texts = (0..).map(|index| row.get_opt::<Vec<u8>, _>(index).and_then(Result::ok));
        for key in chunk {
            let mut converted = Values::default();
            for part in key.parts() {
                let text = matches!(part, Part::Foreign { .. }).then(|| texts.next()).flatten().flatten();
                converted.push(text.as_deref().map_or(part, Part::Spelled));
            }
            *key = converted;
        }
    }
    keys.append(&mut foreign);
    Ok(keys)
}

fn conversion(part: Part<'_>) -> Option<String> {
    let Part::Foreign { charset, text } = part else { return None };
    Some(format!("CONVERT(_{} X'{}' USING utf8mb4) AS c", charset.escape_ascii(), hex::encode(text)))
}
