//! Questions about one `SELECT` block, leaving its subqueries aside.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Function, GroupByExpr, Query, Select, SelectItem, Visit, Visitor, WindowType};

use super::syntax::{name, qualified};
use crate::schema::same_name;

const AGGREGATES: &str = "avg bit_and bit_or bit_xor count group_concat json_arrayagg json_group_array \
    json_group_object json_objectagg jsonb_group_array jsonb_group_object max median min percentile st_collect std \
    stddev stddev_pop stddev_samp string_agg sum total var_pop var_samp variance";

/// The qualifier and the name of the column that `expr` is, if it is just that.
pub(crate) fn column_of(expr: &Expr) -> Option<(Option<String>, String)> {
    match expr {
        Expr::Nested(inner) => column_of(inner),
        Expr::Identifier(column) => Some((None, name(column))),
        Expr::CompoundIdentifier(parts) => match parts.as_slice() {
            [.., table, column] => Some((Some(name(table)), name(column))),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn same_expr(a: &Expr, b: &Expr) -> bool {
    match (column_of(a), column_of(b)) {
        (Some((a_table, a)), Some((b_table, b))) => {
            same_name(&a, &b) && a_table.zip(b_table).is_none_or(|(a, b)| a == b)
        }
        _ => a.to_string() == b.to_string(),
    }
}

/// The name and the expression of a selected item, unless it is a wildcard.
pub(super) fn selected(item: &SelectItem) -> Option<(String, &Expr)> {
    match item {
        SelectItem::UnnamedExpr(expr) => {
            Some((column_of(expr).map_or_else(|| expr.to_string(), |c| c.1), expr))
        }
        SelectItem::ExprWithAlias { expr, alias } => Some((name(alias), expr)),
        _ => None,
    }
}

/// The column of the result that a number in `GROUP BY` or `ORDER BY` stands for, counted from 0.
pub(super) fn position(expr: &Expr) -> Option<usize> {
    matches!(expr, Expr::Value(_)).then(|| expr.to_string().parse::<usize>().ok()?.checked_sub(1))?
}

pub(crate) fn is_limited(query: &Query) -> bool {
    query.limit_clause.is_some() || query.fetch.is_some()
}

pub(super) fn has_rollup(select: &Select) -> bool {
    match &select.group_by {
        GroupByExpr::Expressions(groups, modifiers) => {
            !modifiers.is_empty()
                || groups.iter().any(|group| group.to_string().to_lowercase().starts_with("rollup"))
        }
        GroupByExpr::All(_) => true,
    }
}

/// Whether the result's rows for one value of `key` come only from input rows with that value. `key` is the
/// expression of the result's column number `at`, which is called `output`.
pub(super) fn separates_by(select: &Select, key: &Expr, output: &str, at: usize) -> bool {
    let (mut aggregates, mut mixing_window) = (false, false);
    let on_function = |function: &Function| match &function.over {
        Some(WindowType::WindowSpec(window)) => {
            mixing_window |= !window.partition_by.iter().any(|part| same_expr(part, key));
        }
        Some(WindowType::NamedWindow(_)) => mixing_window = true,
        None => {
            aggregates |= AGGREGATES.split(' ').any(|known| same_name(known, &qualified(&function.name).1))
        }
    };
    let _ = select.visit(&mut Shallow { depth: 0, on_query: |_: &Query| (), on_function });
    let is_key = |group: &Expr| {
        same_expr(group, key)
            || position(group) == Some(at)
            || column_of(group).is_some_and(|(table, column)| table.is_none() && same_name(&column, output))
    };
    let grouped_by_key = match &select.group_by {
        GroupByExpr::Expressions(groups, _) if groups.is_empty() => !aggregates,
        GroupByExpr::Expressions(groups, _) => groups.iter().any(is_key),
        GroupByExpr::All(_) => false,
    };
    grouped_by_key && !mixing_window && !has_rollup(select)
}

/// Calls `on_query` for each query in `node` that is not inside another.
pub(super) fn subqueries(node: &impl Visit, on_query: impl FnMut(&Query)) {
    let _ = node.visit(&mut Shallow { depth: 0, on_query, on_function: |_: &Function| () });
}

struct Shallow<Q, F> {
    depth: usize,
    on_query: Q,
    on_function: F,
}

impl<Q: FnMut(&Query), F: FnMut(&Function)> Visitor for Shallow<Q, F> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.depth == 0 {
            (self.on_query)(query);
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let (0, Expr::Function(function)) = (self.depth, expr) {
            (self.on_function)(function);
        }
        ControlFlow::Continue(())
    }
}
