//! Reads: answered from memory at once, or left as gaps in the output until their rows are loaded.

use std::ops::ControlFlow;

use super::columns::Selection;
use super::gaps::{Form, Load};
use super::parser::Words;
use super::session::{Outcome, Session, Step};
use super::writer::{Failure, Writer};

/// How much of one reply is copied from memory at once.
const MAX_COPIED_BYTES: usize = 256 << 10;

pub(super) fn get<'s>(session: &mut Session<'s>, key: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    rows(session, key, out.bytes.len(), out)
}

pub(super) fn mget<'s>(session: &mut Session<'s>, keys: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    let start = out.bytes.len();
    out.array(keys.len());
    rows(session, keys, start, out)
}

#[inline]
fn rows<'s>(session: &Session<'s>, keys: Words<'_>, start: usize, out: &mut Writer) -> Outcome<'s> {
    let (mut missed, mut gaps, mut seen) = (Vec::new(), Vec::new(), 0);
    let mut leave_gap = |cache, key: &str, out: &Writer| {
        missed.push((cache, key.to_owned()));
        gaps.push(out.bytes.len());
    };
    session.service.peek_many(keys.iter(), |cache, key, row| {
        seen += 1;
        match row {
            Some(row) => out.bulk_or_nil(row),
            None => leave_gap(cache, key, out),
        }
        if out.bytes.len() - start < MAX_COPIED_BYTES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    // The rest of a long reply is left as gaps too, which are sent piece by piece.
    for key in (seen..keys.len()).filter_map(|index| keys.get(index)) {
        let (cache, key) = session.service.locate(key)?;
        leave_gap(cache, key, out);
    }
    Ok(if missed.is_empty() {
        Step::Done
    } else {
        Step::Load(Load::new(start, out, missed, Form::Rows(gaps)))
    })
}

pub(super) fn exists<'s>(session: &mut Session<'s>, keys: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    let (mut missed, mut count) = (Vec::new(), 0);
    session.service.peek_many(keys.iter(), |cache, key, row| {
        match row {
            Some(row) => count += usize::from(row.is_some()),
            None => missed.push((cache, key.to_owned())),
        }
        ControlFlow::Continue(())
    })?;
    if !missed.is_empty() {
        return Ok(Step::Load(Load::new(out.bytes.len(), out, missed, Form::Count(count))));
    }
    out.integer(count);
    Ok(Step::Done)
}

pub(super) fn hget<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    columns(session, arguments, Selection::One(arguments.get(1).unwrap_or_default().to_vec()), out)
}

pub(super) fn hmget<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    columns(
        session,
        arguments,
        Selection::Several(arguments.iter().skip(1).map(<[u8]>::to_vec).collect()),
        out,
    )
}

pub(super) fn hgetall<'s>(session: &mut Session<'s>, arguments: Words<'_>, out: &mut Writer) -> Outcome<'s> {
    columns(session, arguments, Selection::All, out)
}

fn columns<'s>(
    session: &Session<'s>,
    arguments: Words<'_>,
    selection: Selection,
    out: &mut Writer,
) -> Outcome<'s> {
    let (cache, key) = session.service.locate(arguments.get(0).unwrap_or_default())?;
    if cache.holds_lists {
        return Err(Failure::new("WRONGTYPE", format!("the cache {:?} holds lists: use GET", cache.name())));
    }
    match cache.peek(key, |row| selection.write(row, out)) {
        Some(written) => written.map(|()| Step::Done),
        None => Ok(Step::Load(Load::new(
            out.bytes.len(),
            out,
            vec![(cache, key.to_owned())],
            Form::Columns(selection),
        ))),
    }
}
