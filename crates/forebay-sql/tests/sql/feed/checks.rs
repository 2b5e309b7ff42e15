//! Start-up names what is wrong, and the fix that it gives works.

use forebay::ErrorKind;
use forebay_sql::{Follow, Severity};

use super::*;

async fn refusal(database: &Database, table: &str) -> String {
    let error = database.changes(table, ["id"]).await.err().expect("a refusal");
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_server_without_a_binlog_is_refused_with_the_alternatives() {
    let (db, database) = private(&["--skip-log-bin"], A_AND_B).await;
    let message = refusal(&database, "a").await;
    assert!(["log_bin=", "\"outbox\"", "\"none\""].iter().all(|part| message.contains(part)), "{message}");
    let unfollowed = Database::builder(&db.url()).follow(Follow::None).connect().await.unwrap();
    assert_eq!(unfollowed.findings().await.unwrap(), []);
    assert!(Source::<u32>::changes(&unfollowed.table::<Json>("a").await.unwrap()).is_none());
}

#[tokio::test]
async fn each_wrong_setting_is_a_finding() {
    let args = ["--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-do-db=another"];
    let (_db, database) = private(&args, A_AND_B).await;
    let findings = database.findings().await.unwrap();
    let expected = [
        (Severity::Fault, "binlog_format=ROW"),
        (Severity::Warning, "=FULL"),
        (Severity::Fault, "binlog-do-db"),
    ];
    assert_eq!(findings.len(), expected.len(), "{findings:?}");
    let message = refusal(&database, "a").await;
    for (finding, (severity, fix)) in findings.iter().zip(expected) {
        assert!(finding.severity == severity && finding.fix.contains(fix), "{finding}");
        assert_eq!(message.contains(fix), severity == Severity::Fault, "{message}");
    }
}

#[tokio::test]
async fn the_grants_that_start_up_asks_for_are_enough() {
    let (db, _) = shared(A_AND_B).await;
    db.run("ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b (id) ON DELETE CASCADE").await;
    for partial in ["REPLICATION CLIENT ON *.*", "REPLICATION SLAVE ON *.*"] {
        let url = db.user("secret", &["SELECT ON a", partial]).await;
        let message = refusal(&Database::connect(&url).await.unwrap(), "a").await;
        assert!(
            message.contains("REPLICATION") && message.contains(".`b` TO") && !message.contains("secret")
        );
        for fix in message.split("Fix: ").skip(1) {
            db.run(&fix[..fix.find("`%`").unwrap() + 3]).await;
        }
        let mut follower = Follower::of_tables(&url, &["a"]).await;
        follower.after(&db, "UPDATE a SET n = n + 1", &["1"]).await;
        assert_eq!(Database::connect(&url).await.unwrap().findings().await.unwrap(), []);
    }
}

#[tokio::test]
async fn what_has_no_rows_to_follow_is_refused() {
    let (_db, database) = shared("CREATE TABLE t (n INT); CREATE VIEW v AS SELECT n AS id FROM t").await;
    for (table, cause) in [("t", "no column \"id\""), ("v", "is a view"), ("u", "does not exist")] {
        let message = refusal(&database, table).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn a_replica_with_a_named_connection_that_is_reconnecting_is_refused() {
    let (db, database) = private(&[], A_AND_B).await;
    let primary = forebay_testkit::Proxy::start(db.port());
    primary.cut();
    let at =
        |word| format!("{word}_HOST = '127.0.0.1', {word}_PORT = {}, {word}_USER = 'root'", primary.port());
    let start = if is_mariadb() {
        format!("CHANGE MASTER 'n' TO {}; START SLAVE 'n'", at("MASTER"))
    } else {
        format!("CHANGE REPLICATION SOURCE TO {} FOR CHANNEL 'n'; START REPLICA", at("SOURCE"))
    };
    db.run(&format!("{start}; SET GLOBAL read_only = 1")).await;
    forebay_testkit::eventually("the replica to be seen", || async {
        database.changes("a", ["id"]).await.is_err_and(|error| error.to_string().contains("is a replica"))
    })
    .await;
}
