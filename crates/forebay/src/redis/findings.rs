//! What comes of asking several servers where the primaries are.

use super::failure;
use super::topology::Survey;
use crate::{Error, ErrorKind};

/// What the sentinels or cluster nodes that were asked had to say.
pub(super) struct Findings {
    pub survey: Survey,
    /// All that were asked answered.
    pub complete: bool,
    /// Why the survey may be out of date, if those who answered could be cut off from the rest.
    pub doubt: Option<Error>,
}

/// The answers among `results`, if there are any. If not, the error is one of configuration only if all are: the
/// rest may pass.
pub(super) fn answers<T>(results: Vec<Result<T, Error>>, whom: &str) -> Result<Vec<T>, Error> {
    let mut errors = Vec::new();
    let answers: Vec<T> =
        results.into_iter().filter_map(|it| it.map_err(|error| errors.push(error)).ok()).collect();
    if !answers.is_empty() {
        return Ok(answers);
    }
    if let Some(first) =
        errors.first().filter(|_| errors.iter().all(|error| error.kind() == ErrorKind::Config))
    {
        return Err(first.clone());
    }
    let causes: Vec<_> = errors.iter().map(Error::to_string).collect();
    Err(failure(format!("no {whom} answered: {}", causes.join("; "))))
}
