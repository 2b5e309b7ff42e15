//! The commands that write rows.

use forebay::Error;

use super::parser::Words;
use super::session::{Change, Edit, Outcome, Session, Step};
use super::writer::{Failure, Writer};
use crate::service::{Served, document, excerpt};

/// The cache and the key of a write. A cache that is read-only says so before any other fault is found.
fn target<'s>(session: &Session<'s>, arguments: Words<'_>) -> Result<(&'s Served, String), Error> {
    let (cache, key) = session.service.locate(arguments.get(0).unwrap_or_default())?;
    cache.writing().map(|_| (cache, key.to_owned()))
}

fn text(word: Option<&[u8]>) -> Result<String, Error> {
    let word = word.unwrap_or_default();
    str::from_utf8(word)
        .map(str::to_owned)
        .map_err(|_| Error::invalid(format!("{:?} is not UTF-8: write bytes in base64", excerpt(word))))
}

pub(super) fn set<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (cache, key) = target(session, arguments)?;
    if arguments.len() > 2 {
        return Err(Failure::err("SET writes a database row, and takes no options such as EX or NX"));
    }
    Ok(Step::Change(Change::Row(cache, key, Edit::Put(document(arguments.get(1).unwrap_or_default())?))))
}

pub(super) fn hset<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (cache, key) = target(session, arguments)?;
    if arguments.len().is_multiple_of(2) {
        return Err(Failure::err("wrong number of arguments for 'hset' command"));
    }
    let field = |at| Ok((text(arguments.get(at))?, text(arguments.get(at + 1))?));
    let fields = (1..arguments.len()).step_by(2).map(field).collect::<Result<Vec<_>, Error>>()?;
    Ok(Step::Change(Change::Row(cache, key, Edit::Update(fields))))
}

pub(super) fn hincrby<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (cache, key) = target(session, arguments)?;
    let column = text(arguments.get(1))?;
    let amount = text(arguments.get(2))?.parse();
    let amount = amount.map_err(|_| Failure::err("value is not an integer or out of range"))?;
    Ok(Step::Change(Change::Row(cache, key, Edit::Increment(column, amount))))
}

pub(super) fn delete<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (cache, key) = target(session, arguments)?;
    Ok(Step::Change(Change::Row(cache, key, Edit::Delete)))
}
