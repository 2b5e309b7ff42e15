//! Proves which columns of a query's tables hold its key.
//!
//! A column of one use of a table is *pinned* to a part of the key if a row with any other value in it cannot
//! affect that key's result. Pins start at the key's columns in the result, and spread
//! - from a selected column to its source, if the block keeps the keys apart: no `LIMIT`, and any grouping or
//!   window is by that column;
//! - across `a = b` in `WHERE` or an inner join, and in an outer join only to the side that may be absent;
//! - into subqueries, derived tables, common table expressions and views.
//!
//! Invariant: what is not understood pins nothing. That costs speed, never correctness.

use std::ops::Range;

use sqlparser::ast::{
    BinaryOperator, Cte, Expr, Ident, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

use super::Catalog;
use super::block::{column_of, is_limited, selected, separates_by, subqueries};
use super::syntax::{name, qualified};
use crate::schema::same_name;

/// A bit for each part of the key.
pub(super) type Pins = u64;

/// A common table expression is walked once for each use, which nesting multiplies.
const MAX_BLOCKS: usize = 10_000;

/// For each relation of the catalog, the pins that each column has in every use of it.
pub(super) fn pinned(query: &Query, key: &[String], catalog: &Catalog) -> Vec<Option<Vec<Pins>>> {
    let none = vec![None; catalog.relations.len()];
    let mut walk = Walk { catalog, pins: none.clone(), blocks: 0, lost: false };
    let of_output =
        |output: &String| key.iter().position(|part| same_name(part, output)).map_or(0, |at| 1 << at);
    let seeds: Vec<Pins> = walk.outputs(query, &[]).iter().map(of_output).collect();
    walk.query(query, &seeds, &[], None);
    if walk.lost { none } else { walk.pins }
}

struct Walk<'a> {
    catalog: &'a Catalog,
    pins: Vec<Option<Vec<Pins>>>,
    blocks: usize,
    /// Something was not understood.
    lost: bool,
}

/// What one block reads.
#[derive(Default)]
struct Scope<'a> {
    items: Vec<Item<'a>>,
    /// Equal columns, and the items that the equality may pin.
    equalities: Vec<(Expr, Expr, Range<usize>)>,
    /// The columns of `USING`, which several items have.
    shared: Vec<String>,
    outer: Option<&'a Scope<'a>>,
}

/// A table, view or subquery in `FROM`.
struct Item<'a> {
    alias: String,
    /// `None` if they are not known.
    columns: Option<Vec<String>>,
    pins: Vec<Pins>,
    source: Source<'a>,
}

enum Source<'a> {
    Table(usize),
    /// A view or a common table expression, with those of the latter that it can see.
    Named(&'a Query, &'a [&'a Cte]),
    Derived {
        query: &'a Query,
        lateral: bool,
    },
    Function,
}

impl<'c> Walk<'c> {
    fn query(&mut self, query: &Query, seeds: &[Pins], ctes: &[&Cte], outer: Option<&Scope<'_>>) {
        let ctes = self.with(query, ctes);
        self.body(&query.body, if is_limited(query) { &[] } else { seeds }, &ctes, outer);
        subqueries(&query.order_by, |inner| self.query(inner, &[], &ctes, None));
        subqueries(&query.limit_clause, |inner| self.query(inner, &[], &ctes, None));
    }

    fn with<'q>(&mut self, query: &'q Query, ctes: &[&'q Cte]) -> Vec<&'q Cte> {
        self.lost |= query.with.as_ref().is_some_and(|with| with.recursive);
        ctes.iter().copied().chain(query.with.iter().flat_map(|with| &with.cte_tables)).collect()
    }

    fn body(&mut self, body: &SetExpr, seeds: &[Pins], ctes: &[&Cte], outer: Option<&Scope<'_>>) {
        match body {
            _ if self.lost => {}
            SetExpr::Select(select) => self.select(select, seeds, ctes, outer),
            SetExpr::Query(query) => self.query(query, seeds, ctes, outer),
            SetExpr::SetOperation { left, right, .. } => {
                self.body(left, seeds, ctes, outer);
                self.body(right, seeds, ctes, outer);
            }
            _ => self.lost = true,
        }
    }

    fn select(&mut self, select: &Select, seeds: &[Pins], ctes: &[&Cte], outer: Option<&Scope<'_>>) {
        let mut scope = self.scope(select, ctes);
        scope.outer = outer;
        let outputs = self.selection(select, &scope);
        self.lost |= !seeds.is_empty() && seeds.len() != outputs.len();
        for (at, ((output, expr), &pins)) in outputs.iter().zip(seeds).enumerate() {
            if pins != 0 && separates_by(select, expr, output, at) {
                scope.pin(expr, pins, &(0..usize::MAX));
            }
        }
        scope.equate(select.selection.as_ref(), &(0..usize::MAX));
        scope.spread();
        for item in &scope.items {
            match item.source {
                Source::Table(index) => {
                    let in_all_uses = self.pins[index].get_or_insert_with(|| item.pins.clone());
                    in_all_uses.iter_mut().zip(&item.pins).for_each(|(all, here)| *all &= here);
                }
                Source::Named(query, ctes) => self.query(query, &item.pins, ctes, None),
                Source::Derived { query, lateral } => {
                    self.query(query, &item.pins, ctes, if lateral { Some(&scope) } else { outer });
                }
                Source::Function => {}
            }
        }
        subqueries(select, |inner| {
            let is_item = |item: &Item<'_>| matches!(item.source, Source::Derived { query, .. } if std::ptr::eq(query, inner));
            if !scope.items.iter().any(is_item) {
                self.query(inner, &[], ctes, Some(&scope));
            }
        });
    }

    /// The names of a query's columns.
    fn outputs(&mut self, query: &Query, ctes: &[&Cte]) -> Vec<String> {
        let ctes = self.with(query, ctes);
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        match body {
            SetExpr::Select(select) if !self.lost => {
                let scope = self.scope(select, &ctes);
                self.selection(select, &scope).into_iter().map(|(output, _)| output).collect()
            }
            SetExpr::Query(query) => self.outputs(query, &ctes),
            _ => Vec::new(),
        }
    }

    /// The name and the expression of each of a block's columns, with wildcards spelled out.
    fn selection(&mut self, select: &Select, scope: &Scope<'_>) -> Vec<(String, Expr)> {
        let mut outputs = Vec::new();
        for selection in &select.projection {
            let of = match selection {
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
                    Some(qualified(table).1)
                }
                _ => None,
            };
            if let Some((output, expr)) = selected(selection) {
                outputs.push((output, expr.clone()));
                continue;
            }
            // `USING` merges and moves columns.
            self.lost |= of.is_none() && !scope.shared.is_empty();
            for item in
                scope.items.iter().filter(|item| of.as_ref().is_none_or(|of| same_name(of, &item.alias)))
            {
                self.lost |= item.columns.is_none();
                let invisible = |at: usize| matches!(item.source, Source::Table(index) if self.catalog.relations[index].table.columns[at].invisible);
                let visible = item.columns.iter().flatten().enumerate().filter(|(at, _)| !invisible(*at));
                outputs.extend(visible.map(|(_, column)| (column.clone(), item.column(column))));
            }
        }
        outputs
    }

    fn scope<'q>(&mut self, select: &'q Select, ctes: &'q [&'q Cte]) -> Scope<'q>
    where
        'c: 'q,
    {
        self.blocks += 1;
        self.lost |= self.blocks > MAX_BLOCKS;
        let mut scope = Scope::default();
        select.from.iter().for_each(|tables| self.join(tables, ctes, &mut scope));
        scope
    }

    fn join<'q>(&mut self, tables: &'q TableWithJoins, ctes: &'q [&'q Cte], scope: &mut Scope<'q>)
    where
        'c: 'q,
    {
        use JoinOperator::{
            CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin,
        };
        let start = scope.items.len();
        self.factor(&tables.relation, ctes, scope);
        for join in &tables.joins {
            let left = start..scope.items.len();
            self.factor(&join.relation, ctes, scope);
            let right = left.end..scope.items.len();
            let (constraint, pinnable) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) => (on, start..right.end),
                Left(on) | LeftOuter(on) => (on, right.clone()),
                Right(on) | RightOuter(on) => (on, left.clone()),
                FullOuter(on) => (on, 0..0),
                _ => return self.lost = true,
            };
            match constraint {
                JoinConstraint::On(condition) => scope.equate(Some(condition), &pinnable),
                JoinConstraint::Using(columns) => {
                    for column in columns.iter().map(|column| qualified(column).1) {
                        let side = |side: &Range<usize>| {
                            scope.items[side.clone()]
                                .iter()
                                .find(|item| item.find(&column).is_some())
                                .map(|item| item.column(&column))
                        };
                        let equal = side(&left).zip(side(&right));
                        scope.equalities.extend(equal.map(|(a, b)| (a, b, pinnable.clone())));
                        scope.shared.push(column);
                    }
                }
                JoinConstraint::None => {}
                _ => self.lost = true,
            }
        }
    }

    fn factor<'q>(&mut self, factor: &'q TableFactor, ctes: &'q [&'q Cte], scope: &mut Scope<'q>)
    where
        'c: 'q,
    {
        let (alias, own_name, columns, source) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.join(table_with_joins, ctes, scope);
            }
            TableFactor::Table { name: table, alias, args: None, .. } => {
                let (schema, own_name) = qualified(table);
                let cte = ctes
                    .iter()
                    .rposition(|cte| schema.is_none() && same_name(&name(&cte.alias.name), &own_name));
                let (columns, source) = match (cte, self.catalog.find(table)) {
                    (Some(at), None) => {
                        let columns = self.outputs(&ctes[at].query, &ctes[..at]);
                        (renamed(columns, Some(&ctes[at].alias)), Source::Named(&ctes[at].query, &ctes[..at]))
                    }
                    (None, Some(index)) => {
                        let relation = &self.catalog.relations[index];
                        let columns =
                            relation.table.columns.iter().map(|column| column.name.clone()).collect();
                        (
                            columns,
                            relation
                                .query
                                .as_ref()
                                .map_or(Source::Table(index), |view| Source::Named(view, &[])),
                        )
                    }
                    _ => return self.lost = true,
                };
                (alias, own_name, Some(columns), source)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let columns = renamed(self.outputs(subquery, ctes), alias.as_ref());
                (alias, String::new(), Some(columns), Source::Derived { query: subquery, lateral: *lateral })
            }
            TableFactor::JsonTable { alias, .. } => (alias, String::new(), None, Source::Function),
            _ => return self.lost = true,
        };
        let alias = alias.as_ref().map_or(own_name, |alias| name(&alias.name));
        scope.items.push(Item {
            alias,
            pins: vec![0; columns.as_ref().map_or(0, Vec::len)],
            columns,
            source,
        });
    }
}

fn renamed(columns: Vec<String>, alias: Option<&TableAlias>) -> Vec<String> {
    match alias.filter(|alias| !alias.columns.is_empty()) {
        Some(alias) => alias.columns.iter().map(|column| name(&column.name)).collect(),
        None => columns,
    }
}

impl Item<'_> {
    fn find(&self, column: &str) -> Option<usize> {
        self.columns.as_ref()?.iter().position(|own| same_name(own, column))
    }

    fn column(&self, column: &str) -> Expr {
        Expr::CompoundIdentifier(vec![Ident::new(&self.alias), Ident::new(column)])
    }
}

/// Where a column comes from.
enum Place {
    Here { item: usize, column: usize },
    Outside,
    Unclear,
}

impl Scope<'_> {
    fn equate(&mut self, condition: Option<&Expr>, pinnable: &Range<usize>) {
        match condition {
            Some(Expr::Nested(inner)) => self.equate(Some(inner), pinnable),
            Some(Expr::BinaryOp { left, op: BinaryOperator::And, right }) => {
                self.equate(Some(left), pinnable);
                self.equate(Some(right), pinnable);
            }
            Some(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) => {
                self.equalities.push(((**left).clone(), (**right).clone(), pinnable.clone()));
            }
            _ => {}
        }
    }

    fn spread(&mut self) {
        let equalities = std::mem::take(&mut self.equalities);
        let mut grew = true;
        while std::mem::take(&mut grew) {
            for (a, b, pinnable) in &equalities {
                grew |= self.pin(a, self.pins(b), pinnable) | self.pin(b, self.pins(a), pinnable);
            }
        }
    }

    /// Returns whether that added a pin.
    fn pin(&mut self, expr: &Expr, pins: Pins, pinnable: &Range<usize>) -> bool {
        match self.place(expr) {
            Place::Here { item, column } if pinnable.contains(&item) => {
                let own = &mut self.items[item].pins[column];
                std::mem::replace(own, *own | pins) & pins != pins
            }
            _ => false,
        }
    }

    fn pins(&self, expr: &Expr) -> Pins {
        match self.place(expr) {
            Place::Here { item, column } => self.items[item].pins[column],
            Place::Outside => self.outer.map_or(0, |outer| outer.pins(expr)),
            Place::Unclear => 0,
        }
    }

    fn place(&self, expr: &Expr) -> Place {
        let Some((table, column)) = column_of(expr) else { return Place::Unclear };
        let may_have = |item: &&Item<'_>| match &table {
            Some(table) => same_name(table, &item.alias),
            None => item.columns.is_none() || item.find(&column).is_some(),
        };
        let mut candidates = self.items.iter().enumerate().filter(|(_, item)| may_have(item));
        let Some((item, first)) = candidates.next() else { return Place::Outside };
        let shared = table.is_none() && self.shared.iter().any(|shared| same_name(shared, &column));
        match first.find(&column) {
            Some(column) if shared || candidates.next().is_none() => Place::Here { item, column },
            _ => Place::Unclear,
        }
    }
}
