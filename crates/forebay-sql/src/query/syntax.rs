//! Parses SQL so that it prints back as it was written, escapes included.

use forebay::Error;
use sqlparser::ast::{CreateView, Expr, Ident, ObjectName, OrderByExpr, Query, Statement};
use sqlparser::dialect::{Dialect, MySqlDialect, SQLiteDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError, ParserOptions};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::Database;
use crate::driver::{Flavor, Pool};

/// Syntax trees are walked by recursion, and a chain of operators is as deep as it is long.
const MAX_OPERATORS: usize = 500;
const MAX_SQL_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Syntax {
    pub(super) sqlite: bool,
    pub(super) mariadb: bool,
    placeholders: bool,
}

impl Syntax {
    pub(crate) fn of(database: &Database) -> Self {
        let flavor = database.driver().mysql().map(Pool::flavor);
        Self { sqlite: flavor.is_none(), mariadb: flavor == Some(Flavor::MariaDb), placeholders: false }
    }

    /// For SQL into which the caller has put a `?` for each value that it binds.
    pub(crate) fn with_placeholders(self) -> Self {
        Self { placeholders: true, ..self }
    }

    pub(crate) fn query(self, sql: &str) -> Result<Query, Error> {
        match self.parse("the query", sql, |parser| parser.parse_statement())? {
            Statement::Query(query) if query.locks.is_empty() => Ok(*query),
            Statement::Query(_) => Err(Error::config("the query must only read: leave out its lock")),
            _ => Err(Error::config("the query must be one SELECT")),
        }
    }

    pub(crate) fn condition(self, sql: &str) -> Result<Expr, Error> {
        self.parse("`where`", sql, |parser| parser.parse_expr())
    }

    pub(crate) fn order(self, sql: &str) -> Result<Vec<OrderByExpr>, Error> {
        self.parse("`order_by`", sql, |parser| parser.parse_comma_separated(Parser::parse_order_by_expr))
    }

    /// MySQL keeps a view's query, and SQLite the statement that created it.
    pub(super) fn view(self, name: &str, definition: &str) -> Result<Query, Error> {
        match self.parse(&format!("the view {name:?}"), definition, |parser| parser.parse_statement())? {
            Statement::Query(query) | Statement::CreateView(CreateView { query, .. }) => Ok(*query),
            _ => Err(Error::config(format!("the view {name:?} is not a SELECT"))),
        }
    }

    /// The tokens of a query, without white space.
    pub(super) fn tokens(self, query: &Query) -> Result<Vec<Token>, Error> {
        let tokens = Tokenizer::new(self.dialect(), &query.to_string()).tokenize().map_err(Error::config)?;
        Ok(tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect())
    }

    fn dialect(self) -> &'static dyn Dialect {
        if self.sqlite { &SQLiteDialect {} } else { &MySqlDialect {} }
    }

    fn parse<T>(
        self,
        what: &str,
        sql: &str,
        rule: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T, Error> {
        if sql.len() > MAX_SQL_BYTES || sql.contains('\0') {
            return Err(Error::config(format!(
                "{what} must be at most {MAX_SQL_BYTES} bytes, none of them zero"
            )));
        }
        let unclear = |cause: ParserError| {
            let hint = match sql.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
                true => ". It has a no-break or wide space, as from a web page: type a plain one",
                false if sql.trim().is_empty() => ". It is empty: leave it out",
                false => "",
            };
            Error::config(format!("cannot understand {what}: {cause}{hint}"))
        };
        let tokens = Tokenizer::new(self.dialect(), sql).with_unescape(false).tokenize_with_location();
        let tokens = tokens.map_err(|cause| unclear(cause.into()))?;
        if !self.placeholders && tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_))) {
            return Err(Error::config(format!(
                "{what} has a placeholder: leave it out, and name the column in `key`"
            )));
        }
        if tokens.iter().filter(|token| is_operator(&token.token)).count() > MAX_OPERATORS {
            return Err(Error::config(format!("{what} must have at most {MAX_OPERATORS} operators")));
        }
        let options = ParserOptions::new().with_unescape(false);
        let mut parser = Parser::new(self.dialect()).with_options(options).with_tokens_with_locations(tokens);
        let parsed = rule(&mut parser).map_err(unclear)?;
        let _ = parser.consume_token(&Token::SemiColon);
        parser.expect_token(&Token::EOF).map_err(unclear)?;
        Ok(parsed)
    }
}

fn is_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => matches!(word.keyword, Keyword::AND | Keyword::OR | Keyword::UNION),
        _ => matches!(token, Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::StringConcat),
    }
}

/// The name that an identifier stands for.
pub(super) fn name(ident: &Ident) -> String {
    match ident.quote_style {
        Some(quote) => ident.value.replace(&format!("{quote}{quote}"), &quote.to_string()),
        None => ident.value.clone(),
    }
}

/// The last part of a dotted name, and the part before it.
pub(super) fn qualified(object: &ObjectName) -> (Option<String>, String) {
    let mut parts = object.0.iter().rev().filter_map(|part| part.as_ident().map(name));
    let last = parts.next().unwrap_or_default();
    (parts.next(), last)
}
