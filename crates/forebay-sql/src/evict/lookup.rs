//! A query that finds, for a changed row, the rows that name the keys.

use forebay::Error;
use sqlparser::ast::{Expr, LimitClause, Value as Literal};

use super::changed::Changed;
use super::template::Template;
use crate::Database;
use crate::column::{Column, ColumnType};
use crate::driver::ResultSet;
use crate::naming::Part;
use crate::query::{Syntax, is_limited};
use crate::value::Value;

/// The most rows that one lookup may find. Past it the keys count as unknown.
const MAX_ROWS: usize = 100_000;

pub(super) struct Lookup {
    database: Database,
    sql: String,
    parameters: Vec<Parameter>,
    pub(super) columns: Vec<Column>,
}

struct Parameter {
    /// Its place among the changed row's values.
    place: usize,
    /// How to bind it, unless it goes as text.
    part: Option<Part>,
}

impl Lookup {
    /// Checks the query by running it once, with NULL for each value.
    pub(super) async fn new(database: &Database, text: &str, changed: &mut Changed) -> Result<Self, Error> {
        let named = Template::parse(text)?.resolve(|name| Ok(changed.take(name)?.0))?;
        let mut template = Template { start: named.start, slots: Vec::new() };
        for (place, after) in named.slots {
            let part = part(database, &changed.columns[place]).await?;
            template.slots.push((Parameter { place, part }, after));
        }
        let placeholder = |parameter: &Parameter| {
            Some(parameter.part.as_ref().map_or("?".into(), |part| part.placeholder(false)))
        };
        let mut query = Syntax::of(database)
            .with_placeholders()
            .query(&template.fill(placeholder).unwrap_or_default())?;
        if !is_limited(&query) {
            let limit = Some(Expr::value(Literal::Number((MAX_ROWS + 1).to_string(), false)));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
        }
        let sql = query.to_string();
        let columns = database.driver().describe(&sql).await?;
        database.select(&sql, vec![Value::Null; template.slots.len()]).await.map_err(|cause| {
            Error::config(format!("{cause}. Write each value as {{column}}, outside quotes and comments"))
        })?;
        let parameters = template.slots.into_iter().map(|(parameter, _)| parameter).collect();
        Ok(Self { database: database.clone(), sql, parameters, columns })
    }

    /// The values of a changed row that the query takes.
    pub(super) fn arguments<'a>(&self, row: &'a [Option<String>]) -> Vec<Option<&'a str>> {
        self.parameters.iter().map(|parameter| row[parameter.place].as_deref()).collect()
    }

    pub(super) async fn run(&self, arguments: &[Option<&str>]) -> Result<ResultSet, Error> {
        let bind = |(parameter, text): (&Parameter, &Option<&str>)| match (&parameter.part, *text) {
            (_, None) => Ok(Value::Null),
            (Some(part), Some(text)) => part.value(text),
            (None, Some(text)) => Ok(text.into()),
        };
        let values = self.parameters.iter().zip(arguments).map(bind).collect::<Result<_, _>>()?;
        let found = self.database.select(&self.sql, values).await?;
        if !found.names.iter().eq(self.columns.iter().map(|column| &column.name)) {
            return Err(Error::config(
                "the columns of a lookup have changed: name them in place of *, and restart",
            ));
        }
        if found.rows().len() > MAX_ROWS {
            return Err(Error::origin(format!("a lookup found more than {MAX_ROWS} rows")));
        }
        Ok(found)
    }
}

/// Compared as text, a large integer or a decimal would be rounded, and bytes would be taken for their hex.
async fn part(database: &Database, column: &Column) -> Result<Option<Part>, Error> {
    use ColumnType::{Char, Enum, Other, Set, Text, Time};
    if matches!(column.kind, Char | Text | Enum | Set | Time | Other) {
        return Ok(None);
    }
    Part::new(database, "", column).await.map(Some)
}
