//! Understands a `SELECT`: what it reads, whether it can be kept right, and how to ask it for some keys only.

mod block;
mod catalog;
mod mentions;
mod pins;
mod reads;
mod syntax;
mod template;
mod volatile;

pub(crate) use self::block::{column_of, is_limited};
pub(crate) use self::catalog::Catalog;
pub(crate) use self::reads::{Dependency, Read, reads};
pub(crate) use self::syntax::Syntax;
pub(crate) use self::template::{Template, break_ties, order_by};
pub(crate) use self::volatile::refuse_volatile;
