use forebay_testkit::{Certificates, Database, MySql};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, SslOpts};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)";

#[tokio::test]
async fn databases_share_a_server_with_a_row_binlog_and_nothing_else() {
    let (first, second) = (Database::create(), Database::create());
    first.run(TABLE).await;
    assert_eq!(first.port(), second.port());
    assert!(second.query::<String>("SHOW TABLES").await.is_empty());
    assert_eq!(
        first.query::<(bool, String)>("SELECT @@log_bin, @@binlog_format").await,
        [(true, "ROW".into())]
    );
}

#[tokio::test]
#[should_panic(expected = "doesn't exist")]
async fn a_later_statement_that_fails_is_reported() {
    Database::create().run("DO 1; SELECT 1; DO 2; SELECT * FROM absent; DO 3").await;
}

#[tokio::test]
async fn a_user_reads_over_tls_after_a_crash_and_is_counted() {
    let certificates = Certificates::generate();
    let database = MySql::tls(&certificates).database();
    database.run(TABLE).await;
    let url = database.user("p@ss'w%41rd", &["SELECT ON *.*"]).await;
    database.server().restart();

    let tls = SslOpts::default().with_root_certs(vec![certificates.ca().into()]);
    let options = OptsBuilder::from_opts(Opts::from_url(&url).unwrap()).prefer_socket(false).ssl_opts(tls);
    let mut connection = Conn::new(options).await.unwrap();
    let log = database.server().log_statements().await;
    assert_eq!(connection.query::<u32, _>("SELECT id FROM t").await.unwrap(), [1]);
    assert_eq!(connection.exec::<u32, _, _>("SELECT id FROM t WHERE id = ?", (1,)).await.unwrap(), [1]);
    assert_eq!(log.count("FROM t").await, 2);
    assert_eq!(log.all().await, ["SELECT id FROM t", "SELECT id FROM t WHERE id = 1"]);
}

#[tokio::test]
async fn a_commit_is_invisible_until_the_semi_sync_replica_acknowledges_it() {
    let database = MySql::start().database();
    database.run(TABLE).await;
    let replica = database.server().semi_sync_replica().await;

    let acknowledgement = replica.link().hold_request("binlog.");
    let read = async {
        acknowledgement.reached().await;
        let seen = database.query::<u32>("SELECT id FROM t").await;
        acknowledgement.open();
        seen
    };
    let ((), seen) = tokio::join!(database.run("UPDATE t SET id = 2"), read);
    assert_eq!(seen, [1]);

    replica.catch_up().await;
    replica.promote().await;
    let select = format!("SELECT id FROM {}.t", database.name());
    assert_eq!(replica.server().connect().await.query::<u32, _>(select).await.unwrap(), [2]);
}
