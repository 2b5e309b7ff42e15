//! Finds the columns that a query may read.
//!
//! It goes by words, not by meaning, so it can find too many but never too few: a column counts if its name is
//! written anywhere, bare or after a name of its table, or if a wildcard covers it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use forebay::Error;
use sqlparser::ast::{Query, Select, SelectItem, TableFactor, Visit, Visitor};
use sqlparser::tokenizer::Token;

use super::Catalog;
use super::syntax::{name, qualified};

const WILDCARD: &str = "*";

pub(super) struct Mentions<'a> {
    catalog: &'a Catalog,
    /// Each word in lowercase, with the word before its dot.
    words: BTreeSet<(Option<String>, String)>,
    /// The names that each relation of the catalog goes by.
    aliases: BTreeSet<(usize, String)>,
}

impl<'a> Mentions<'a> {
    pub(super) fn of(query: &Query, catalog: &'a Catalog) -> Result<Self, Error> {
        let mut mentions = Self { catalog, words: BTreeSet::new(), aliases: BTreeSet::new() };
        for query in catalog.queries(query) {
            let tokens = catalog.syntax.tokens(query)?;
            for (at, token) in tokens.iter().enumerate() {
                let table = if let [.., table, Token::Period] = &tokens[..at] { word(table) } else { None };
                let wildcard = (table.is_some() && *token == Token::Mul).then(|| WILDCARD.to_owned());
                mentions.words.extend(word(token).or(wildcard).map(|column| (table, column)));
            }
            let _ = query.visit(&mut mentions);
        }
        Ok(mentions)
    }

    /// Whether `word` is written anywhere with no qualifier.
    pub(super) fn has(&self, word: &str) -> bool {
        self.words.contains(&(None, word.to_owned()))
    }

    /// The columns of a relation that matter, or `None` if all may, those added later too.
    pub(super) fn columns(&self, relation: usize) -> Option<Vec<String>> {
        let qualified = |column: &str| {
            let mut aliases = self.aliases.iter().filter(|(index, _)| *index == relation);
            aliases.any(|(_, alias)| self.words.contains(&(Some(alias.clone()), column.to_owned())))
        };
        let columns = self.catalog.relations[relation].table.columns.iter();
        let used: Vec<_> = columns
            .filter(|column| self.has(&column.name.to_lowercase()) || qualified(&column.name.to_lowercase()))
            .collect();
        // These stand for columns that are not written.
        let hidden = ["natural", "rowid", "_rowid", "_rowid_", "oid"]
            .iter()
            .any(|word| self.has(word) || qualified(word));
        let all = hidden || qualified(WILDCARD) || used.iter().any(|column| column.generated);
        (!all).then(|| used.iter().map(|column| column.name.clone()).collect())
    }
}

fn word(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) => Some(word.value.to_lowercase()),
        // A name, if the server has ANSI_QUOTES set.
        Token::DoubleQuotedString(text) => Some(text.to_lowercase()),
        _ => None,
    }
}

impl Visitor for Mentions<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        if select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))) {
            let mut joined: Vec<_> = select.from.iter().collect();
            while let Some(tables) = joined.pop() {
                for factor in tables.joins.iter().map(|join| &join.relation).chain([&tables.relation]) {
                    if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
                        joined.push(table_with_joins);
                    }
                    self.words.extend(alias(factor).map(|alias| (Some(alias), WILDCARD.to_owned())));
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, .. } = factor {
            self.aliases.extend(self.catalog.find(name).zip(alias(factor)));
        }
        ControlFlow::Continue(())
    }
}

fn alias(factor: &TableFactor) -> Option<String> {
    let TableFactor::Table { name: table, alias, .. } = factor else { return None };
    Some(alias.as_ref().map_or_else(|| qualified(table).1, |alias| name(&alias.name)).to_lowercase())
}
