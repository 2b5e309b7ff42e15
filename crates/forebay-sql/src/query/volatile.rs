//! Refuses a query whose result can change while no table does, since no feed would tell of that.

use forebay::Error;
use sqlparser::ast::Query;
use sqlparser::tokenizer::Token;

use super::Catalog;
use crate::Database;
use crate::schema::{self, same_name};

/// Functions of the time, of chance, of the session or of the server's state.
const FUNCTIONS: &str = "benchmark changes connection_id curdate current_role curtime encrypt found_rows get_lock \
    is_free_lock is_used_lock last_insert_id last_insert_rowid lastval load_file master_gtid_wait master_pos_wait \
    nextval now rand random random_bytes randomblob release_all_locks release_lock row_count rownum session_user \
    setval sleep source_pos_wait sys_guid sysdate system_user total_changes user uuid uuid_short uuid_v4 uuid_v7 version";
/// The same, where no parentheses are needed.
const KEYWORDS: &str = "current_date current_time current_timestamp current_user localtime localtimestamp \
    system_time utc_date utc_time utc_timestamp";
/// Functions that stand for the present when they are given no argument.
const PRESENT_WHEN_EMPTY: &str = "date datetime julianday time unix_timestamp unixepoch";
const SYSTEM_SCHEMAS: &str = "information_schema mysql performance_schema sys";
/// Engines whose rows live, and change, somewhere else.
const REMOTE_ENGINES: &str = "connect federated mrg_myisam sequence sphinx spider";

fn among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

pub(crate) async fn refuse_volatile(
    database: &Database,
    query: &Query,
    catalog: &Catalog,
) -> Result<(), Error> {
    let refusal = |what: String| {
        Error::config(format!(
            "the cache cannot be kept right, since it uses {what}, which can change with no change to a followed \
             table: leave that out, or set follow = \"none\" (in Rust, `unfollowed`) so that only the TTL bounds it"
        ))
    };
    let mut stored = schema::stored_functions(database, database.schema()).await?;
    for table in catalog.relations.iter().map(|relation| &relation.table) {
        if among(SYSTEM_SCHEMAS, &table.schema) || among(REMOTE_ENGINES, &table.engine) {
            return Err(refusal(format!("the table {}.{}", table.schema, table.name)));
        }
        if table.view.is_some() && table.schema != database.schema() {
            stored.extend(schema::stored_functions(database, &table.schema).await?);
        }
    }
    for query in catalog.queries(query) {
        let tokens = catalog.syntax.tokens(query)?;
        if let Some(what) =
            (0..tokens.len()).find_map(|at| volatile(&tokens, at, &stored, catalog.syntax.sqlite))
        {
            return Err(refusal(what));
        }
    }
    Ok(())
}

/// Describes the token at `at` if it starts something volatile. Tokens show every call, whatever its syntax.
fn volatile(tokens: &[Token], at: usize, stored: &[String], sqlite: bool) -> Option<String> {
    let dotted = at > 0 && tokens[at - 1] == Token::Period;
    let is = |token: &Token, text: &str| token.to_string().eq_ignore_ascii_case(text);
    match &tokens[at..] {
        [Token::AtSign | Token::AtAt, ..] => Some("a variable".to_owned()),
        [Token::Word(word), ..] if word.quote_style.is_none() && word.value.starts_with('@') => {
            Some(format!("the variable {}", word.value))
        }
        [Token::SingleQuotedString(text), ..] if sqlite && among("now localtime subsec subsecond", text) => {
            Some(format!("'{text}'"))
        }
        // SQLite takes a quoted word that names no column for text.
        [Token::Word(word), ..]
            if sqlite && word.quote_style == Some('"') && among("now localtime", &word.value) =>
        {
            Some(word.to_string())
        }
        [Token::Word(word), Token::LParen, rest @ ..] => {
            let name = &word.value;
            // MySQL quotes the name of a stored function in a view, even one that this user cannot see.
            let quoted = word.quote_style.is_some()
                && !(at > 0
                    && matches!(&tokens[at - 1], Token::Word(before) if among("with recursive as", &before.value)));
            if dotted || stored.iter().any(|function| same_name(function, name)) || (quoted && !sqlite) {
                return Some(format!("the stored function {name}()"));
            }
            let present = match rest {
                [Token::RParen, ..] => among(PRESENT_WHEN_EMPTY, name),
                [_, Token::RParen, ..] => among("strftime", name),
                _ => false,
            };
            (present || among(FUNCTIONS, name) || among(KEYWORDS, name))
                .then(|| format!("{}()", name.to_uppercase()))
        }
        [Token::Word(word), ..] if word.quote_style.is_none() && !dotted && among(KEYWORDS, &word.value) => {
            Some(word.value.to_uppercase())
        }
        [first, second, third, ..] if is(second, "value") && is(third, "for") => {
            Some(format!("{first} VALUE FOR"))
        }
        [first, ..] if is(first, "table") && !dotted => Some("TABLE in place of a SELECT".to_owned()),
        _ => None,
    }
}
