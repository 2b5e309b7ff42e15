//! What a logged statement may have changed.
//!
//! It may name too much, never too little. A statement that is not recognised is [`Statement::Unknown`].

use std::collections::BTreeSet;

use super::lexer::{Dialect, Lexer, Token};
use super::position::Xid;

/// A table, view or routine, as a statement names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Object {
    pub schema: String,
    pub name: String,
}

impl Object {
    pub(super) fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }
}

pub(super) type Objects = BTreeSet<Object>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Statement {
    Begin,
    /// `COMMIT`, or a `ROLLBACK`, which is logged when some of its changes cannot be undone.
    End,
    XaCommit(Xid),
    XaRollback(Xid),
    Write(Write),
    Truncate(Objects),
    /// Makes a table or view that did not exist. `CREATE TABLE ... SELECT` may call functions.
    Create {
        table: Object,
        calls: Objects,
    },
    /// Changes tables or views. If it `removes`, their triggers or definitions may have gone too.
    Alter {
        tables: Objects,
        removes: bool,
    },
    DropSchema(String),
    /// Changes a trigger or a routine.
    Program {
        removes: bool,
    },
    Harmless,
    Unknown,
}

/// DML in statement format, or the body of a trigger, routine or view.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Write {
    pub tables: Objects,
    /// What may be a stored routine. Most are built-in functions.
    pub calls: Objects,
    /// Whether it only adds rows to `tables`, which cannot cascade.
    pub only_inserts: bool,
}

/// A statement being read, with the schema that its bare names belong to.
#[derive(Clone)]
struct Parser<'a> {
    tokens: Lexer<'a>,
    schema: &'a str,
}

impl Statement {
    pub(super) fn classify(text: &[u8], schema: &str, dialect: Dialect) -> Self {
        let mut parser = Parser { tokens: Lexer::new(text, dialect), schema };
        let mut tokens = parser.tokens.clone();
        match parser.statement() {
            Some(harmless @ (Self::Harmless | Self::Program { .. })) => harmless,
            Some(statement) if !tokens.any(|token| token == Token::Broken) => statement,
            _ => Self::Unknown,
        }
    }
}

impl Write {
    /// All that a stored body may write or call. A view is written through, so `is_view` takes all that it names.
    pub(super) fn of_body(text: &str, schema: &str, dialect: Dialect, is_view: bool) -> Option<Self> {
        let mut parser = Parser { tokens: Lexer::new(text.as_bytes(), dialect), schema };
        let mut write = Self { calls: parser.clone().calls()?, ..Self::default() };
        if is_view {
            write.tables = parser.names_until("");
        }
        while let Some(token) = parser.tokens.next() {
            let is_function = parser.tokens.peek() == Some(Token::Mark(b'(')) && !token.is("UPDATE");
            if token.is("INSERT REPLACE UPDATE DELETE") && !is_function {
                write.tables.extend(parser.targets(token)?);
            } else if token.is("CALL") {
                write.calls.extend(parser.object());
            }
        }
        Some(write)
    }
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Option<Statement> {
        let mut verb = self.tokens.next()?;
        if verb.is("SET") && self.tokens.eat("STATEMENT") {
            self.tokens.find(|token| token.is("FOR"))?;
            verb = self.tokens.next()?;
        }
        if verb.is("ANALYZE") && !self.tokens.peek()?.is("TABLE TABLES") {
            verb = self.tokens.find(|token| token.is("INSERT REPLACE UPDATE DELETE SELECT TABLE"))?;
        }
        Some(match verb.name()?.to_ascii_uppercase().as_str() {
            "BEGIN" => Statement::Begin,
            "ROLLBACK" if self.tokens.eat("TO") => Statement::Harmless,
            "COMMIT" | "ROLLBACK" => Statement::End,
            "XA" => self.xa()?,
            "INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD" | "WITH" | "SELECT" | "DO" => {
                let calls = self.clone().calls()?;
                let only_inserts =
                    verb.is("INSERT") && !self.tokens.clone().any(|token| token.is("DUPLICATE"));
                Statement::Write(Write { tables: self.targets(verb)?, calls, only_inserts })
            }
            "TRUNCATE" => {
                self.tokens.eat("TABLE");
                Statement::Truncate([self.object()?].into())
            }
            "REPAIR" => Statement::Truncate(self.names_until("")),
            "CREATE" | "ALTER" | "DROP" | "RENAME" => self.definition(verb)?,
            "ANALYZE" | "OPTIMIZE" | "FLUSH" | "GRANT" | "REVOKE" | "SET" | "SAVEPOINT" | "RELEASE"
            | "INSTALL" | "UNINSTALL" | "TABLE" => Statement::Harmless,
            _ => return None,
        })
    }

    fn xa(&mut self) -> Option<Statement> {
        let verb = self.tokens.next()?;
        let xid = Xid::spelled(self.tokens.rest());
        Some(match verb.name()?.to_ascii_uppercase().as_str() {
            "START" => Statement::Begin,
            "END" => Statement::Harmless,
            "COMMIT" => Statement::XaCommit(xid),
            "ROLLBACK" => Statement::XaRollback(xid),
            _ => return None,
        })
    }

    /// The tables that DML may write, read from just after its verb.
    fn targets(&mut self, verb: Token<'_>) -> Option<Objects> {
        if verb.is("LOAD") {
            self.tokens.find(|token| token.is("INTO"))?;
        }
        self.tokens.eat_all("LOW_PRIORITY DELAYED HIGH_PRIORITY QUICK IGNORE INTO TABLE");
        Some(match verb.name()?.to_ascii_uppercase().as_str() {
            "INSERT" | "REPLACE" | "LOAD" => [self.object()?].into(),
            "UPDATE" => self.names_until("SET"),
            "DELETE" => self.names_until("WHERE"),
            "WITH" => self.names_until(""),
            _ => Objects::new(),
        })
    }

    fn definition(&mut self, verb: Token<'_>) -> Option<Statement> {
        const KINDS: &str =
            "TABLE TABLES VIEW SEQUENCE INDEX DATABASE SCHEMA TRIGGER FUNCTION PROCEDURE PACKAGE";
        const HARMLESS: &str =
            "TEMPORARY USER ROLE EVENT SERVER TABLESPACE LOGFILE INSTANCE REFERENCE LIBRARY";
        let mut removes = verb.is("DROP RENAME");
        let kind = loop {
            match self.tokens.next()? {
                token if token.is(HARMLESS) => return Some(Statement::Harmless),
                token if token.is(KINDS) => break token,
                token => removes |= token.is("REPLACE"),
            }
        };
        self.tokens.eat_all("IF NOT EXISTS");
        Some(match kind.name()?.to_ascii_uppercase().as_str() {
            "DATABASE" | "SCHEMA" if removes => Statement::DropSchema(self.tokens.next()?.name()?),
            "DATABASE" | "SCHEMA" => Statement::Harmless,
            "TRIGGER" | "FUNCTION" | "PROCEDURE" | "PACKAGE" => Statement::Program { removes },
            "INDEX" => {
                self.tokens.find(|token| token.is("ON"))?;
                Statement::Alter { tables: [self.object()?].into(), removes: false }
            }
            _ if verb.is("DROP RENAME") => Statement::Alter { tables: self.names_until(""), removes },
            "VIEW" if removes || verb.is("ALTER") => {
                Statement::Alter { tables: [self.object()?].into(), removes: true }
            }
            _ if verb.is("ALTER") => self.alter_table()?,
            _ => {
                let table = self.object()?;
                let selects = !kind.is("VIEW") && self.tokens.clone().any(|token| token.is("SELECT"));
                let calls = if selects { self.calls()? } else { Objects::new() };
                match (removes, calls.is_empty()) {
                    (false, _) => Statement::Create { table, calls },
                    (true, true) => Statement::Alter { tables: [table].into(), removes },
                    (true, false) => return None,
                }
            }
        })
    }

    /// `ALTER TABLE` may rename its table, or exchange a partition with another table.
    fn alter_table(&mut self) -> Option<Statement> {
        let mut tables = Objects::from([self.object()?]);
        while let Some(token) = self.tokens.next() {
            if token.is("TABLE") || (token.is("RENAME") && !self.tokens.eat("COLUMN INDEX KEY")) {
                self.tokens.eat("TO AS");
                tables.extend(self.object());
            }
        }
        Some(Statement::Alter { removes: tables.len() > 1, tables })
    }

    /// Reads `name` or `schema.name`, if that comes next.
    fn object(&mut self) -> Option<Object> {
        let first = self.tokens.peek()?.name()?;
        self.tokens.next();
        let mut ahead = self.tokens.clone();
        if ahead.next() == Some(Token::Mark(b'.'))
            && let Some(name) = ahead.next().and_then(Token::name)
        {
            self.tokens = ahead;
            return Some(Object { schema: first, name });
        }
        Some(Object { schema: self.schema.to_owned(), name: first })
    }

    /// Every name up to `keyword` outside parentheses, or up to the end of the statement. Aliases and keywords come
    /// along, and do no harm. A join's condition does not: `t.id` there would look like a table in a schema `t`.
    fn names_until(&mut self, keyword: &str) -> Objects {
        let (mut names, mut depth, mut in_condition) = (Objects::new(), 0, false);
        while let Some(token) = self.tokens.peek() {
            match token {
                Token::Mark(b';') => break,
                _ if depth == 0 && token.is(keyword) => break,
                Token::Mark(b'(') => depth += 1,
                Token::Mark(b')') => depth -= 1,
                Token::Mark(b',') => in_condition = false,
                _ if token.is("ON") => in_condition = true,
                _ if token.is("JOIN STRAIGHT_JOIN FROM USING UPDATE") => in_condition = false,
                Token::Word(_) | Token::Quoted(_) => {
                    names.extend(self.object().filter(|_| !in_condition));
                    continue;
                }
                _ => {}
            }
            self.tokens.next();
        }
        names
    }

    /// Every name that is followed by `(`, but for the table of an `INSERT`.
    fn calls(&mut self) -> Option<Objects> {
        let mut calls = Objects::new();
        loop {
            let mut start = self.clone();
            let (Some(token), mut ahead) = (self.tokens.next(), self.tokens.clone()) else {
                return Some(calls);
            };
            match token {
                Token::Broken => return None,
                _ if token.is("INTO") => {
                    self.tokens.eat("TABLE");
                    self.object();
                }
                Token::Word(_) | Token::Quoted(_)
                    if matches!(ahead.next(), Some(Token::Mark(b'(' | b'.'))) =>
                {
                    let object = start.object();
                    calls.extend(object.filter(|_| start.tokens.peek() == Some(Token::Mark(b'('))));
                    *self = start;
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
#[path = "statement_tests.rs"]
mod tests;
