//! Makes a query into statements that each load a batch of keys.
//!
//! The condition on the key goes into the query's own `WHERE` wherever that gives the same rows, so that an index
//! serves it even under `GROUP BY`. Otherwise it goes around the query, and the server pushes it in if it can.

use forebay::Error;
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr,
};

use super::Syntax;
use super::block::{column_of, has_rollup, is_limited, position, same_expr, selected, separates_by};
use crate::driver::quote;
use crate::schema::{Column, ColumnType, same_name};

/// Marks where the condition goes. The parser refuses SQL that has it.
const HOLE: &str = "\0";

pub(crate) struct Template {
    /// The statement up to the condition on the key, and after it.
    head: String,
    tail: String,
    /// The expression of each part of the key, and what stands for its value.
    parts: Vec<(String, String)>,
    /// Whether the statement ends in a `LIMIT` of the user's.
    limited: bool,
    /// Whether a statement can be a part of a union just by putting it in parentheses.
    nests: bool,
}

impl Template {
    /// `key` gives each part's place among `columns`, and its placeholder. With `ordered`, rows keep their order.
    pub(crate) fn new(
        syntax: Syntax,
        query: &Query,
        columns: &[Column],
        key: &[(usize, String)],
        ordered: bool,
    ) -> Result<Self, Error> {
        let mut nests = !syntax.sqlite && query.with.is_none();
        let mut query = query.clone();
        let limited = is_limited(&query);
        let inner = match &*query.body {
            SetExpr::Select(select) if !limited => {
                key.iter().map(|(at, _)| key_expr(select, columns, *at)).collect()
            }
            _ => None,
        };
        let (sql, exprs): (_, Vec<String>) = match (inner, &mut *query.body) {
            _ if key.is_empty() => (format!("{query}{HOLE}"), Vec::new()),
            (Some(exprs), SetExpr::Select(select)) => {
                let hole = Expr::Identifier(Ident::new(HOLE));
                select.selection = Some(match select.selection.take() {
                    Some(own) => {
                        let left = Box::new(Expr::Nested(Box::new(own)));
                        Expr::BinaryOp { left, op: BinaryOperator::And, right: Box::new(hole) }
                    }
                    None => hole,
                });
                (query.to_string(), exprs)
            }
            _ => {
                let order = if ordered { outer_order(&query, columns)? } else { String::new() };
                query.order_by = query.order_by.filter(|_| limited);
                nests = !syntax.sqlite;
                let exprs = key.iter().map(|(at, _)| quote(&columns[*at].name)).collect();
                (format!("SELECT * FROM ({query}) AS q WHERE {HOLE}{order}"), exprs)
            }
        };
        let (head, tail) = sql.split_once(HOLE).unwrap_or((&sql, ""));
        let parts = exprs.into_iter().zip(key.iter().map(|(_, placeholder)| placeholder.clone())).collect();
        Ok(Self {
            head: head.to_owned(),
            tail: tail.to_owned(),
            parts,
            limited: limited && key.is_empty(),
            nests,
        })
    }

    /// Whether the query has no key and a `LIMIT` of its own.
    pub(crate) fn is_limited(&self) -> bool {
        self.limited
    }

    /// Selects the rows of `count` keys, at most `limit` of them in all.
    pub(crate) fn batch(&self, count: usize, limit: usize) -> String {
        let condition = match self.parts.as_slice() {
            [] => String::new(),
            [(expr, placeholder)] => format!("{expr} IN ({})", vec![placeholder.as_str(); count].join(", ")),
            // Unlike a list of tuples, this is a range of the index on every server.
            parts => {
                let one: Vec<_> =
                    parts.iter().map(|(expr, placeholder)| format!("{expr} = {placeholder}")).collect();
                format!("({})", vec![one.join(" AND "); count].join(" OR "))
            }
        };
        let limit = if self.limited { String::new() } else { format!(" LIMIT {limit}") };
        format!("{}{condition}{}{limit}", self.head, self.tail)
    }

    /// Selects the first `limit` rows of each of `count` keys, reading no more than that where an index gives the order.
    ///
    /// Every server returns the parts of a `UNION ALL` as they come. Sorting again outside would be wrong: there an
    /// ENUM is plain text.
    pub(crate) fn first_of_each(&self, count: usize, limit: usize) -> String {
        let one = self.batch(1, limit);
        if count == 1 {
            return one;
        }
        let part = if self.nests { format!("({one})") } else { format!("SELECT * FROM ({one}) AS q") };
        vec![part; count].join(" UNION ALL ")
    }
}

/// The expression behind the result's column `at`, if a condition on it can go into the block's `WHERE`.
fn key_expr(select: &Select, columns: &[Column], at: usize) -> Option<String> {
    let output = &columns[at].name;
    let named = select.projection.iter().filter_map(selected).find(|(name, _)| same_name(name, output));
    let expr = match named {
        Some((_, expr)) => expr.clone(),
        None => {
            let mut wildcards = select.projection.iter().filter(|item| selected(item).is_none());
            let column = Ident::with_quote('`', output.replace('`', "``"));
            match (wildcards.next()?, wildcards.next()) {
                (SelectItem::Wildcard(_), None) => Expr::Identifier(column),
                (SelectItem::QualifiedWildcard(table, _), None) => Expr::CompoundIdentifier(vec![
                    Ident::new(table.to_string().trim_end_matches(".*")),
                    column,
                ]),
                _ => return None,
            }
        }
    };
    separates_by(select, &expr, output, at)
        .then(|| if column_of(&expr).is_some() { expr.to_string() } else { format!("({expr})") })
}

fn order_of(query: &Query) -> &[OrderByExpr] {
    match &query.order_by {
        Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) => terms,
        _ => &[],
    }
}

/// The query's `ORDER BY` in terms of its result, since a derived table has no order of its own.
fn outer_order(query: &Query, columns: &[Column]) -> Result<String, Error> {
    let items = match &*query.body {
        SetExpr::Select(select) => select.projection.as_slice(),
        _ => &[],
    };
    let output = |name: &str| columns.iter().position(|column| same_name(&column.name, name));
    let find = |expr: &Expr| {
        let bare = column_of(expr).filter(|(table, _)| table.is_none()).and_then(|(_, name)| output(&name));
        let same = || items.iter().filter_map(selected).find(|(_, item)| same_expr(item, expr));
        position(expr).or(bare).or_else(|| output(&same()?.0))
    };
    let mut terms = Vec::new();
    for term in order_of(query) {
        let at = find(&term.expr).ok_or_else(|| {
            Error::config(format!(
                "the query is ordered by {}: select that too, and order by its alias",
                term.expr
            ))
        })?;
        terms.push(format!("{}{}", at + 1, term.options));
    }
    Ok(if terms.is_empty() { String::new() } else { format!(" ORDER BY {}", terms.join(", ")) })
}

/// Gives an order to a query that has none.
pub(crate) fn order_by(query: &mut Query, terms: Vec<OrderByExpr>) -> Result<(), Error> {
    if query.order_by.is_some() || is_limited(query) {
        return Err(Error::config("the query has an ORDER BY or a LIMIT of its own: leave out `order_by`"));
    }
    set_order(query, terms);
    Ok(())
}

fn set_order(query: &mut Query, terms: Vec<OrderByExpr>) {
    query.order_by =
        (!terms.is_empty()).then(|| OrderBy { kind: OrderByKind::Expressions(terms), interpolate: None });
}

/// Adds the query's columns to its order, so that every load of the same data gives the same rows in the same
/// order. Unless it `is_list`, that matters only under a `LIMIT`.
pub(crate) fn break_ties(
    syntax: Syntax,
    query: &mut Query,
    columns: &[Column],
    is_list: bool,
) -> Result<(), Error> {
    let mut terms = order_of(query).to_vec();
    // MariaDB cannot order a rollup. Long values would overflow MySQL's sort buffer.
    if (is_list || is_limited(query))
        && !matches!(&*query.body, SetExpr::Select(select) if has_rollup(select))
    {
        let is_long =
            |kind| matches!(kind, ColumnType::Text | ColumnType::Blob | ColumnType::Json | ColumnType::Other);
        for (at, _) in columns.iter().enumerate().filter(|(_, column)| syntax.sqlite || !is_long(column.kind))
        {
            terms.extend(syntax.order(&(at + 1).to_string())?);
        }
    }
    set_order(query, terms);
    Ok(())
}
