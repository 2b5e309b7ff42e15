//! What is wrong with a server's set-up, and how to put it right.

use std::fmt;

use forebay::Error;
use serde::Serialize;

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Changes cannot be followed, so start-up fails.
    Fault,
    /// Changes can be followed, at some cost or risk.
    Warning,
}

/// One result of [`Database::findings`](crate::Database::findings).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub problem: String,
    /// The setting or statement that puts it right.
    pub fix: String,
}

impl Finding {
    /// A finding that stops start-up.
    pub fn fault(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Fault, problem: problem.into(), fix: fix.into() }
    }

    /// A finding that does not.
    pub fn warning(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::fault(problem, fix) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}. Fix: {}", self.problem, self.fix)
    }
}

/// Fails if any finding is a fault, naming each with its fix, and then `alternatives`.
pub(super) fn refuse_faults(findings: &[Finding], alternatives: &str) -> Result<(), Error> {
    let faults = findings.iter().filter(|finding| finding.severity == Severity::Fault);
    let faults: String = faults.map(|fault| format!("\n- {fault}")).collect();
    if faults.is_empty() {
        return Ok(());
    }
    Err(Error::config(format!("cannot follow the database's changes:{faults}\n{alternatives}")))
}
