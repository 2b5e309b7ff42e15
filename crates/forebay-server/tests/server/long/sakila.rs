//! Every row of MySQL's Sakila sample, through two nodes and the real `redis-cli` and `curl`.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use forebay_testkit::{MySql, Redis};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use serde_json::{Map, Value};

use crate::node::{ANY_PORTS, Node, forebay};

const BATCH: usize = 500;

struct Table {
    name: String,
    keys: Vec<String>,
    rows: Vec<String>,
}

#[tokio::test]
#[ignore = "long: needs FOREBAY_TEST_SAKILA, a folder with Sakila's *schema.sql and *data.sql"]
async fn every_row_equals_a_select_and_the_second_node_loads_none() {
    let (mysql, redis) = (sakila().await, Redis::start());
    let mut connection = mysql.connect().await;
    let tables = select_tables(&mut connection).await;
    assert_eq!(tables.len(), 16);

    let mut command = forebay(&[
        "serve",
        "--redis",
        &redis.url(),
        "--database",
        &format!("{}/sakila", mysql.url().trim_end_matches('/')),
    ]);
    command.args(ANY_PORTS).args(tables.iter().flat_map(|table| ["--table", &table.name]));
    let nodes = [Node::start(&command, ""), Node::start(&command, "")];
    nodes.iter().for_each(Node::sync);
    let mut selects = Vec::new();
    for node in &nodes {
        let log = mysql.log_statements().await;
        for table in &tables {
            assert_same(&table.name, &by_redis_cli(node, table), &table.rows);
            let arrays: Vec<_> =
                table.rows.chunks(BATCH).map(|rows| format!("[{}]", rows.join(","))).collect();
            assert_same(&table.name, &by_curl(node, table), &arrays);
        }
        let reads_rows =
            |sql: &&String| tables.iter().any(|table| sql.contains(&format!("`{}`", table.name)));
        selects.push(log.all().await.iter().filter(reads_rows).count());
    }
    let rows: usize = tables.iter().map(|table| table.rows.len()).sum();
    println!(
        "{:?} {:?}: {rows} rows; statements for rows in each pass: {selects:?}",
        mysql.flavor(),
        mysql.version()
    );
    assert!(rows > 47_000 && selects[0] > 0);
    assert_eq!(selects[1], 0);
}

#[tokio::test]
#[ignore = "long: needs FOREBAY_TEST_SAKILA, a folder with Sakila's *schema.sql and *data.sql"]
async fn init_doctor_and_serve_need_no_edits_and_only_read_and_replication_grants() {
    let (mysql, redis) = (sakila().await, Redis::start());
    let tables = select_tables(&mut mysql.connect().await).await;
    mysql.run("CREATE VIEW sakila.titles AS SELECT film_id, title FROM sakila.film").await;
    let started = std::time::Instant::now();
    let node = crate::docs::follow_the_manual(&mysql, &redis, "sakila").await;
    println!(
        "{:?} {:?}: serving after {:?}\n{}",
        mysql.flavor(),
        mysql.version(),
        started.elapsed(),
        node.process.log()
    );
    for table in &tables {
        let mut expected: Value = serde_json::from_str(&table.rows[0]).unwrap();
        expected.as_object_mut().unwrap().remove("password");
        assert_eq!(node.get(&format!("/v1/rows/{}/{}", table.name, table.keys[0])).json(), expected);
    }
    assert_eq!(node.get("/v1/rows/film/1").status, 200);
    mysql.run("UPDATE sakila.film SET title = 'CHANGED' WHERE film_id = 1").await;
    node.sync();
    assert_eq!(node.get("/v1/rows/film/1").json()["title"], "CHANGED");
}

async fn sakila() -> MySql {
    let folder = std::env::var("FOREBAY_TEST_SAKILA").expect("FOREBAY_TEST_SAKILA names Sakila's folder");
    let mysql = MySql::start();
    let mut connection = mysql.connect().await;
    for ending in ["schema.sql", "data.sql"] {
        connection.query_drop(script(Path::new(&folder), ending)).await.unwrap();
    }
    mysql
}

/// A script's tables, triggers and rows, without the `DELIMITER` lines that only the `mysql` client knows.
fn script(folder: &Path, ending: &str) -> String {
    let mut paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let text = std::fs::read_to_string(paths.find(|path| path.to_string_lossy().ends_with(ending)).unwrap())
        .unwrap();
    let lines = text.lines().take_while(|line| !line.starts_with("CREATE VIEW"));
    let lines = lines.filter(|line| !line.starts_with("DELIMITER") && !line.starts_with("--"));
    lines.collect::<Vec<_>>().join("\n").replace(";;\n", ";\n").trim_end().to_owned()
}

/// Renders every row with the database's own functions, sharing no code with the server.
async fn select_tables(connection: &mut Conn) -> Vec<Table> {
    connection.query_drop("USE sakila; SET time_zone = '+00:00'").await.unwrap();
    let mut tables = Vec::new();
    for name in connection.query::<String, _>("SHOW TABLES").await.unwrap() {
        let this = format!("table_schema = 'sakila' AND table_name = '{name}'");
        let sql = format!(
            "SELECT column_name, data_type FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
        );
        let columns: Vec<(String, String)> = connection.query(sql).await.unwrap();
        let sql = format!(
            "SELECT column_name FROM information_schema.statistics WHERE {this} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        );
        let key = connection.query::<String, _>(sql).await.unwrap().join(", ");
        let texts: Vec<_> = columns.iter().map(|(column, kind)| as_text(column, kind)).collect();
        let found: Vec<Row> = connection
            .query(format!("SELECT {}, CONCAT_WS(':', {key}) FROM {name}", texts.join(", ")))
            .await
            .unwrap();
        let keys = found.iter().map(|row| row.get(columns.len()).unwrap()).collect();
        tables.push(Table { name, keys, rows: found.iter().map(|row| as_json(row, &columns)).collect() });
    }
    tables
}

fn as_text(column: &str, kind: &str) -> String {
    match kind {
        "timestamp" => format!("DATE_FORMAT({column}, '%Y-%m-%dT%TZ')"),
        "datetime" => format!("DATE_FORMAT({column}, '%Y-%m-%dT%T')"),
        "blob" | "mediumblob" | "geometry" => format!("REPLACE(TO_BASE64({column}), '\\n', '')"),
        _ => column.to_owned(),
    }
}

fn as_json(row: &Row, columns: &[(String, String)]) -> String {
    let values = columns.iter().enumerate().map(|(index, (column, kind))| {
        let value = match row.get::<Option<String>, _>(index).unwrap() {
            Some(text) if kind.ends_with("int") || kind == "year" => text.parse::<i64>().unwrap().into(),
            text => Value::from(text),
        };
        (column.clone(), value)
    });
    Value::Object(values.collect::<Map<_, _>>()).to_string()
}

fn by_redis_cli(node: &Node, table: &Table) -> Vec<String> {
    let prefix = format!(" {}:", table.name);
    let script = table.keys.chunks(BATCH).map(|keys| format!("MGET{prefix}{}\n", keys.join(&prefix)));
    lines_of(Command::new("redis-cli").args(["--raw", "-p", &node.resp.port().to_string()]), script.collect())
}

fn by_curl(node: &Node, table: &Table) -> Vec<String> {
    let url = |keys: &[String]| {
        format!("url = http://{}/v1/rows/{}?key={}\n", node.http, table.name, keys.join("&key="))
    };
    let arguments = ["--silent", "--noproxy", "*", "--write-out", "\\n", "--config", "-"];
    lines_of(Command::new("curl").args(arguments), table.keys.chunks(BATCH).map(url).collect())
}

fn lines_of(command: &mut Command, input: String) -> Vec<String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    let output = command.stdin(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn assert_same(table: &str, served: &[String], selected: &[String]) {
    for (served, selected) in served.iter().zip(selected) {
        assert_eq!(served, selected, "in {table}");
    }
    assert_eq!(served.len(), selected.len(), "in {table}");
}
