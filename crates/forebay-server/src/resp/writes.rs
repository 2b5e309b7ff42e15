//! The commands that write rows.

use forebay::{Error, Write};

use super::columns;
use super::parser::Words;
use super::session::{Outcome, Reply, Session, Step};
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
    let (service, (cache, key)) = (session.service, target(session, arguments)?);
    if arguments.len() > 2 {
        return Err(Failure::err("SET writes a database row, and takes no options such as EX or NX"));
    }
    let write = Write::Put(document(arguments.get(1).unwrap_or_default())?);
    Ok(Step::Barrier(Box::pin(async move { service.write(cache, &key, write).await.map(|_| Reply::Ok) })))
}

/// It answers 0, as Redis does when no field is new.
pub(super) fn hset<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (service, (cache, key)) = (session.service, target(session, arguments)?);
    if arguments.len().is_multiple_of(2) {
        return Err(Failure::err("wrong number of arguments for 'hset' command"));
    }
    let field = |at| Ok((text(arguments.get(at))?, text(arguments.get(at + 1))?));
    let fields = (1..arguments.len()).step_by(2).map(field).collect::<Result<Vec<_>, Error>>()?;
    Ok(Step::Barrier(Box::pin(async move {
        service.write(cache, &key, cache.update_of(&fields).await?).await.map(|_| Reply::Integer(0))
    })))
}

/// Written behind, the sum is read afterwards. If it cannot be, the answer is nil: an error would invite a repeat.
pub(super) fn hincrby<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (service, (cache, key)) = (session.service, target(session, arguments)?);
    let column = text(arguments.get(1))?;
    let amount = text(arguments.get(2))?.parse();
    let amount = amount.map_err(|_| Failure::err("value is not an integer or out of range"))?;
    Ok(Step::Barrier(Box::pin(async move {
        let sum =
            match service.write(cache, &key, Write::Increment(vec![(column.clone(), amount)])).await?.counter
            {
                None => cache.written_row(&key).await.and_then(|row| columns::integer(&row, &column)),
                known => known,
            };
        Ok(sum.map_or(Reply::Nil, Reply::Integer))
    })))
}

pub(super) fn delete<'s>(session: &mut Session<'s>, arguments: Words<'_>, _: &mut Writer) -> Outcome<'s> {
    let (service, (cache, key)) = (session.service, target(session, arguments)?);
    Ok(Step::Barrier(Box::pin(async move {
        let written = service.write(cache, &key, Write::Delete).await?;
        Ok(Reply::Integer(written.deleted.unwrap_or(true).into()))
    })))
}
