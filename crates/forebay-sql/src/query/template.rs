//! Makes a query into statements that each load a batch of keys.
//!
//! The condition on the key goes into the query's own `WHERE` wherever that gives the same rows, so that an index
//! serves it even under `GROUP BY`. Otherwise it goes around the query, and the server pushes it in if it can.

use forebay::Error;
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr,
};

use super::block::{column_of, has_rollup, is_limited, position, same_expr, selected, separates_by};
use super::{Catalog, Syntax};
use crate::column::{Column, ColumnType};
use crate::driver::quote;
use crate::naming::Keys;
use crate::schema::same_name;

/// Marks where the condition goes. The parser refuses SQL that has it.
const HOLE: &str = "\0";

pub(crate) struct Template {
    /// The statement, with a hole for each condition on the key.
    sql: String,
    /// For each hole, the expression of each part of the key.
    holes: Vec<Vec<String>>,
    placeholders: Vec<String>,
    /// Whether the keys are given as a derived table. MariaDB pushes no condition with a parameter into a view or
    /// a subquery, but it does push a join.
    joins: bool,
    /// Whether the statement ends in a `LIMIT` of the user's.
    limited: bool,
    /// Whether a statement can be a part of a union just by putting it in parentheses.
    nests: bool,
}

impl Template {
    /// `key_at` gives the place among `columns` of each part of `keys`. With `ordered`, rows keep their order.
    pub(crate) fn new(
        catalog: &Catalog,
        query: &Query,
        columns: &[Column],
        (key_at, keys): (&[usize], &Keys),
        ordered: bool,
    ) -> Result<Self, Error> {
        let limited = is_limited(query);
        let (mut restricted, mut holes) = (query.clone(), Vec::new());
        let mut direct = catalog.names_only_tables();
        let sql = if key_at.is_empty() {
            query.to_string()
        } else if !limited && restrict(&mut restricted.body, columns, key_at, &mut holes).is_some() {
            restricted.to_string()
        } else {
            let order = if ordered { outer_order(query, columns)? } else { String::new() };
            let inner = Query { order_by: query.order_by.clone().filter(|_| limited), ..query.clone() };
            holes = vec![key_at.iter().map(|&at| quote(&columns[at].name)).collect()];
            direct = false;
            format!("SELECT * FROM ({inner}) AS q WHERE {HOLE}{order}")
        };
        let joins = catalog.syntax.mariadb && !direct;
        let nests = !catalog.syntax.sqlite && query.with.is_none() && holes.len() == 1;
        Ok(Self {
            sql,
            holes,
            placeholders: keys.placeholders(joins),
            joins,
            limited: limited && key_at.is_empty(),
            nests,
        })
    }

    /// Whether the query has no key and a `LIMIT` of its own.
    pub(crate) fn is_limited(&self) -> bool {
        self.limited
    }

    /// How many times a statement takes the values of its keys.
    pub(crate) fn holes(&self) -> usize {
        self.holes.len()
    }

    /// Selects the rows of `count` keys, at most `limit` of them in all.
    pub(crate) fn batch(&self, count: usize, limit: usize) -> String {
        let limit = if self.limited { String::new() } else { format!(" LIMIT {limit}") };
        let fillings = self.holes.iter().map(|exprs| self.condition(exprs, count)).chain([limit]);
        self.sql.split(HOLE).zip(fillings).map(|(text, filling)| format!("{text}{filling}")).collect()
    }

    fn condition(&self, exprs: &[String], count: usize) -> String {
        let times = |one: &str, between: &str| vec![one; count].join(between);
        let each = |show: &dyn Fn(usize, &String) -> String| {
            self.placeholders
                .iter()
                .enumerate()
                .map(|(part, placeholder)| show(part, placeholder))
                .collect::<Vec<_>>()
        };
        match exprs {
            _ if self.joins => {
                let one = format!(
                    "SELECT {}",
                    each(&|part, placeholder| format!("{placeholder} AS k{part}")).join(", ")
                );
                format!("({}) IN (SELECT * FROM ({}) AS asked)", exprs.join(", "), times(&one, " UNION ALL "))
            }
            [expr] => format!("{expr} IN ({})", times(&self.placeholders[0], ", ")),
            // Unlike a list of tuples, this is a range of the index on every server.
            _ => {
                let one = each(&|part, placeholder| format!("{} = {placeholder}", exprs[part])).join(" AND ");
                format!("({})", times(&one, " OR "))
            }
        }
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

/// Puts a hole into the `WHERE` of each block of `body`, unless that would change a key's rows.
fn restrict(
    body: &mut SetExpr,
    columns: &[Column],
    key_at: &[usize],
    holes: &mut Vec<Vec<String>>,
) -> Option<()> {
    match body {
        SetExpr::Select(select) => {
            let first = holes.is_empty();
            holes.push(key_at.iter().map(|&at| key_expr(select, columns, at, first)).collect::<Option<_>>()?);
            let hole = Expr::Identifier(Ident::new(HOLE));
            select.selection = Some(match select.selection.take() {
                Some(own) => {
                    let left = Box::new(Expr::Nested(Box::new(own)));
                    Expr::BinaryOp { left, op: BinaryOperator::And, right: Box::new(hole) }
                }
                None => hole,
            });
            Some(())
        }
        // Of other types, the parts of a union may compare differently from the whole.
        SetExpr::SetOperation { left, right, .. }
            if key_at.iter().all(|&at| columns[at].kind == ColumnType::Integer) =>
        {
            restrict(left, columns, key_at, holes)?;
            restrict(right, columns, key_at, holes)
        }
        _ => None,
    }
}

/// The expression behind the result's column `at`, if a condition on it can go into the block's `WHERE`. Only the
/// `first` block of a union names the columns.
fn key_expr(select: &Select, columns: &[Column], at: usize, first: bool) -> Option<String> {
    let items: Vec<_> = select.projection.iter().filter_map(selected).collect();
    let named = match items.len() == select.projection.len() {
        true => items.get(at),
        false if first => items.iter().find(|(name, _)| same_name(name, &columns[at].name)),
        false => return None,
    };
    let output = named.map_or(&columns[at].name, |(name, _)| name);
    let expr = match named {
        Some((_, expr)) => (*expr).clone(),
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
    if !terms.is_empty() {
        query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(terms), interpolate: None });
    }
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
