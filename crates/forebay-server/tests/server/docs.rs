//! The manual's examples.

use std::path::{Path, PathBuf};
use std::process::Command;

use forebay_server::Config;
use forebay_testkit::{MySql, Redis};

use crate::clients::assert_has;
use crate::node::{ANY_PORTS, Node, forebay};

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn repository_file(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// The fenced blocks of a page that are in `language`.
pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let opening = format!("{language}\n");
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(&opening))
        .map(str::to_owned)
        .collect()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let folders = [repository(), repository().join("docs")].into_iter();
    let files = folders.flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
}

#[test]
fn every_rust_example_is_compiled() {
    let squeezed = |code: &str| code.split_whitespace().collect::<String>();
    let doc_tests = repository_file("crates/forebay-sql/src/lib.rs");
    let mut checked = 0;
    for page in
        pages().filter(|page| !doc_tests.contains(&format!("/{}", page.file_name().unwrap().display())))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for example in ["rust", "rust,ignore", "rust,no_run"].iter().flat_map(|fence| blocks(&text, fence)) {
            assert!(
                squeezed(include_str!("snippets.rs")).contains(&squeezed(&example)),
                "add to snippets.rs:\n{example}"
            );
            checked += 1;
        }
    }
    assert!(checked > 3);
}

#[test]
fn every_toml_example_is_a_config() {
    let mut checked = 0;
    for page in pages() {
        let examples = blocks(&std::fs::read_to_string(&page).unwrap(), "toml");
        for example in examples.iter().filter(|example| !example.contains("[dependencies]")) {
            Config::parse(example, &page).map(drop).unwrap_or_else(|error| panic!("{error}\n{example}"));
            checked += 1;
        }
    }
    assert!(checked > 3);
}

/// Makes the user of docs/operations.md for `database`, pastes the commands that follow, and returns the node.
pub(crate) async fn follow_the_manual(mysql: &MySql, redis: &Redis, database: &str) -> Node {
    let page = repository_file("docs/operations.md");
    mysql.run(blocks(&page, "sql")[0].replace("shop", database).trim_end().trim_end_matches(';')).await;
    let script = (blocks(&page, "sh").into_iter().find(|block| block.contains("forebay init")).unwrap())
        .replace("127.0.0.1:3306/shop", &format!("127.0.0.1:{}/{database}", mysql.port()))
        .replace("redis://127.0.0.1:6379", &redis.url())
        .replace("forebay serve", &format!("exec forebay serve {}", ANY_PORTS.join(" ")));
    let program = forebay(&[]);
    let folder = Path::new(program.get_program()).parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    for (name, _) in program.get_envs() {
        shell.env_remove(name);
    }
    Node::start(&shell, "")
}

#[tokio::test]
async fn the_first_five_minutes_go_as_written() {
    let (mysql, redis) = (MySql::start(), Redis::start());
    let table = "CREATE TABLE shop.member (id INT PRIMARY KEY, name TEXT, password TEXT)";
    mysql
        .run(&format!("CREATE DATABASE shop; {table}; INSERT INTO shop.member VALUES (1, 'Ada', 'x')"))
        .await;
    let node = follow_the_manual(&mysql, &redis, "shop").await;
    assert_has(&node.process.log(), "Faults: 0.");
    assert_eq!(node.get("/v1/rows/member/1").body, r#"{"id":1,"name":"Ada"}"#);
    mysql.run("UPDATE shop.member SET name = 'Eve'").await;
    node.sync();
    assert_has(&node.get("/v1/rows/member/1").body, "Eve");
    let config = std::fs::read_to_string(node.process.directory().join("forebay.toml")).unwrap();
    assert!(!config.contains("mysql://") && !config.contains(&redis.url()), "{config}");
}
