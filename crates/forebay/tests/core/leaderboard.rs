//! Leaderboards.

use std::collections::BTreeMap;

use forebay::{ErrorKind, Forebay, Leaderboard, Standing};
use forebay_testkit::{Cluster, Redis, Sentinel};

use crate::lock::node;

const LIMIT: i64 = 1 << 53;

/// What a board should be, with no Redis.
#[derive(Default)]
struct Model {
    scores: BTreeMap<String, i64>,
    cap: usize,
    added: bool,
    dropped: bool,
}

impl Model {
    fn ranking(&self) -> Vec<Standing> {
        let mut members = Vec::from_iter(&self.scores);
        members.sort_by_key(|&(member, score)| (-score, member));
        let ranked = members.into_iter().take(self.cap).zip(1..);
        ranked
            .map(|((member, &score), rank)| Standing { member: member.clone(), score: score as f64, rank })
            .collect()
    }

    fn set(&mut self, member: &str, score: i64) {
        self.scores.insert(member.to_owned(), score);
        if !self.added && self.scores.len() > self.cap {
            let ranking = self.ranking();
            self.scores.retain(|member, _| ranking.iter().any(|it| it.member == *member));
            self.dropped = true;
        }
    }

    fn add(&mut self, member: &str, amount: i64) -> Option<i64> {
        let total = self.scores.get(member).copied().or((!self.dropped).then_some(0))? + amount;
        self.added = true;
        self.set(member, total);
        Some(total)
    }
}

async fn follows_the_model(board: &Leaderboard, cap: usize, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut model = Model { cap, ..Model::default() };
    board.clear().await.unwrap();
    for step in 0..120 {
        let (member, number) =
            (format!("{}é", random.alphabetic().to_ascii_lowercase().min('l')), random.i64(-4..5));
        // Odd seeds begin with sets alone, so that a cap drops members before the first add.
        match if seed % 2 == 1 && step < 30 { 0 } else { random.u8(0..6) } {
            0 | 1 => {
                model.set(&member, number);
                let rank = model.ranking().iter().find(|it| it.member == member).map(|it| it.rank);
                assert_eq!(board.set(&member, number).await.unwrap().rank, rank, "seed {seed}");
            }
            2 => assert_eq!(board.remove(&member).await.unwrap(), model.scores.remove(&member).is_some()),
            _ => assert_eq!(
                board.add(&member, number).await.map(|it| it.score as i64).map_err(|error| error.kind()),
                model.add(&member, number).ok_or(ErrorKind::Refused),
                "seed {seed}"
            ),
        }
        let (ranking, offset, count) = (model.ranking(), random.usize(0..8), random.usize(0..5));
        assert_eq!(board.top(100).await.unwrap(), ranking, "seed {seed}");
        assert_eq!(board.len().await.unwrap(), ranking.len() as u64);
        assert!(board.page(offset, count).await.unwrap().iter().eq(ranking.iter().skip(offset).take(count)));
        let own = ranking.iter().find(|it| it.member == member);
        assert_eq!(board.get(&member).await.unwrap().as_ref(), own);
        let near =
            ranking.iter().filter(|it| own.is_some_and(|own| own.rank.abs_diff(it.rank) <= count as u64));
        assert!(board.around(&member, count).await.unwrap().iter().eq(near), "seed {seed}");
    }
}

#[tokio::test]
async fn a_board_agrees_with_a_plain_model() {
    let (redis, sentinel, cluster) = (Redis::start(), Sentinel::steady(), Cluster::start());
    for (url, seeds) in [(redis.url(), 0..6), (sentinel.url(), 6..8), (cluster.url(), 8..12)] {
        let node = node(&url).await;
        for seed in seeds {
            let board = node.leaderboard(&format!("}}{seed}{{"));
            match [None, Some(1), Some(5)][seed as usize % 3] {
                Some(cap) => follows_the_model(&board.keep(cap), cap, seed).await,
                None => follows_the_model(&board, usize::MAX, seed).await,
            }
        }
    }
}

#[tokio::test]
async fn a_score_is_exact_or_an_error() {
    let redis = Redis::start();
    let board = node(&redis.url()).await.leaderboard("scores");
    let refusals = [
        board.set("a", LIMIT + 1).await,
        board.set("a", -LIMIT - 1).await,
        board.set("a", u64::MAX).await,
        board.set("a", f64::NAN).await,
        board.add("a", f64::INFINITY).await,
    ];
    assert!(
        refusals.into_iter().all(|result| result.is_err_and(|error| error.to_string().contains("range")))
    );
    assert!(board.is_empty().await.unwrap());

    board.set("a", LIMIT - 1).await.unwrap();
    assert_eq!(board.add("a", 1).await.unwrap().score as i64, LIMIT);
    for amount in [1.0, 2.0, -0.5] {
        assert_eq!(board.add("a", amount).await.unwrap_err().kind(), ErrorKind::Invalid, "{amount}");
    }
    assert_eq!(board.get("a").await.unwrap().unwrap().score as i64, LIMIT);

    for _ in 0..3 {
        board.add("tenths", 0.1).await.unwrap();
    }
    board.set("third", 1.0 / 3.0).await.unwrap();
    board.set("zero", 0).await.unwrap();
    let scores = Vec::from_iter(board.page(1, 3).await.unwrap().iter().map(|it| it.score.to_bits()));
    assert_eq!(scores, [1.0 / 3.0, 0.3, 0.0].map(f64::to_bits));
}

#[tokio::test]
async fn a_total_below_the_cap_stays_right_for_every_handle() {
    let redis = Redis::start();
    let node = node(&redis.url()).await;
    let (plain, capped) = (node.leaderboard("sales"), node.leaderboard("sales").keep(2));
    for (member, amount) in [("a", 5), ("b", 10), ("c", 20)] {
        capped.add(member, amount).await.unwrap();
    }
    assert_eq!(plain.get("a").await.unwrap(), None);
    let back = plain.add("a", 6).await.unwrap();
    assert_eq!((back.score, back.rank, plain.len().await.unwrap()), (11.0, Some(2), 2));
    plain.clone().keep(usize::MAX).add("d", 1).await.unwrap();
    assert_eq!(plain.len().await.unwrap(), 4);
}

#[tokio::test]
async fn bad_input_and_a_missing_redis_are_named() {
    let alone = Forebay::builder("shop").connect().await.unwrap();
    assert!(alone.leaderboard("a").top(1).await.unwrap_err().to_string().contains("need Redis"));
    let redis = Redis::start();
    let node = node(&redis.url()).await;
    let board = node.leaderboard("a");
    let errors = [
        node.leaderboard("").len().await.err(),
        board.clone().keep(0).set("a", 1).await.err(),
        board.set("", 1).await.err(),
        board.top(usize::MAX).await.err(),
        board.around("a", usize::MAX).await.err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Invalid); 5]);
    assert_eq!(board.page(usize::MAX, 10).await.unwrap(), []);
}

#[tokio::test]
async fn a_capped_board_keeps_a_million_totals_aside_and_no_more() {
    let redis = Redis::start();
    let board = node(&redis.url()).await.leaderboard("sales").keep(1);
    board.add("best", 2_000_000).await.unwrap();
    board.add("lowest", 1).await.unwrap();
    let reserve = redis.query::<Vec<String>>(&["KEYS", "*:reserve"]).remove(0);
    // In steps, since a long script would leave Redis busy for the node.
    let fill = "for n = ARGV[1], ARGV[1] + 999 do redis.call('ZADD', KEYS[1], -n, n) end";
    let mut connection = redis.connect();
    for first in (1000..1_001_000).step_by(1000) {
        redis::cmd("EVAL").arg(fill).arg(1).arg(&reserve).arg(first).exec(&mut connection).unwrap();
    }
    assert_eq!(board.add("1000", 1).await.unwrap().score, 1001.0);
    assert_eq!(redis.query::<u64>(&["ZCARD", &reserve]), 1_000_000);
    assert_eq!(board.add("lowest", 1).await.unwrap_err().kind(), ErrorKind::Refused);
}
