//! Small histories of one key. Each violation stands beside the nearest history that is allowed.

use super::Promise::*;
use super::{Limits, Promise, check};
use crate::history::Table::{Called, Followed, Queued};
use crate::history::{Cache, NodeId, Op, Read, Source, Table, Time, Version, What, Write};

const LIMITS: Limits = Limits { max_staleness: 500, stale_if_error: 6000, max_concurrency: 16 };
const KEY: u32 = 7;

/// An operation that takes one tick.
fn at(began: Time, what: What) -> Op {
    Op { began, ended: began + 1, what }
}

fn until(ended: Time, op: Op) -> Op {
    Op { ended, ..op }
}

fn write(began: Time, table: Table, version: Version, node: Option<NodeId>) -> Op {
    at(began, What::Write(Write { table, key: KEY, version, deletes: false, node, acknowledged: true }))
}

fn changed(mut op: Op, change: impl FnOnce(&mut Write)) -> Op {
    let What::Write(write) = &mut op.what else { panic!("not a write") };
    change(write);
    op
}

fn read(began: Time, table: Table, node: NodeId, seen: Option<Version>) -> Op {
    let (cache, rows) = (Cache::Of(table), vec![(KEY, seen)]);
    at(began, What::Read(Read { node, cache, synced: false, source: Source::Memory, rows }))
}

fn with(mut op: Op, change: impl FnOnce(&mut Read)) -> Op {
    let What::Read(read) = &mut op.what else { panic!("not a read") };
    change(read);
    op
}

fn marked(op: Op) -> Op {
    with(op, |read| read.source = Source::Stale)
}

fn stored(began: Time, seen: Option<Version>) -> Op {
    at(began, What::Stored { table: Queued, rows: vec![(KEY, seen)] })
}

fn invalidate(began: Time, key: Option<u32>) -> Op {
    at(began, What::Invalidate { node: 1, table: Called, key })
}

/// Version 1 is written at 10 and read at 20. Version 2 is written at 100.
fn overwritten(table: Table, node: Option<NodeId>) -> Vec<Op> {
    vec![write(10, table, 1, node), read(20, table, 1, Some(1)), write(100, table, 2, node)]
}

#[track_caller]
fn assert_breaks(start: &[Op], rest: &[Op], expected: &[Promise]) {
    let violations = check(&[start, rest].concat(), LIMITS).violations;
    assert_eq!(violations.iter().map(|it| it.promise).collect::<Vec<_>>(), expected, "{violations:#?}");
}

#[test]
fn g1_a_load_that_an_invalidation_overtook_may_answer_only_its_own_readers() {
    let start = [write(10, Called, 1, None), write(100, Called, 2, None), invalidate(110, Some(KEY))];
    let overtaken = until(200, read(50, Called, 1, Some(1)));
    assert_breaks(&start, std::slice::from_ref(&overtaken), &[]);
    assert_breaks(&start, &[overtaken, read(210, Called, 1, Some(1))], &[G1]);
}

#[test]
fn g2_a_write_binds_its_own_node_once_it_has_succeeded() {
    for table in [Followed, Queued] {
        let start = overwritten(table, Some(1));
        assert_breaks(&start, &[read(102, table, 1, Some(1))], &[G2]);
        assert_breaks(&start, &[read(101, table, 1, Some(1)), read(102, table, 2, Some(1))], &[]);
    }
    let twin = with(read(102, Followed, 1, Some(1)), |read| read.cache = Cache::Twin);
    assert_breaks(&overwritten(Followed, Some(1)), &[twin], &[]);
}

#[test]
fn g2_an_invalidation_or_a_clear_covers_what_was_committed_before_it() {
    let (start, old) = (overwritten(Called, None), read(120, Called, 1, Some(1)));
    for key in [Some(KEY), None] {
        assert_breaks(&start, &[invalidate(110, key), old.clone()], &[G2]);
        assert_breaks(&start, &[until(110, invalidate(100, key)), old.clone()], &[]);
    }
    assert_breaks(&start, &[invalidate(110, Some(KEY + 1)), old], &[]);
}

#[test]
fn g2_a_sync_covers_plain_sql_and_calls_on_other_nodes() {
    let (start, old) = (overwritten(Followed, None), read(120, Followed, 1, Some(1)));
    assert_breaks(&start, &[at(110, What::Sync { node: 1 }), old.clone()], &[G2]);
    assert_breaks(&start, &[at(110, What::Sync { node: 2 }), old.clone()], &[]);
    assert_breaks(&start, &[with(old, |read| read.synced = true)], &[G2]);

    let (start, old) =
        (overwritten(Called, None), with(read(120, Called, 2, Some(1)), |read| read.synced = true));
    assert_breaks(&start, std::slice::from_ref(&old), &[]);
    assert_breaks(&start, &[invalidate(110, Some(KEY)), old], &[G2]);
}

#[test]
fn across_a_failover_g3_holds_instead_of_g2() {
    let (start, failover) = (overwritten(Followed, Some(1)), until(150, at(90, What::Failover)));
    assert_breaks(&start, &[failover.clone(), read(200, Followed, 1, Some(1))], &[]);
    assert_breaks(&start, &[failover.clone(), read(602, Followed, 1, Some(1))], &[G3]);
    assert_breaks(
        &start,
        &[failover, at(160, What::Sync { node: 1 }), read(200, Followed, 1, Some(1))],
        &[G2],
    );
}

#[test]
fn g3_bounds_the_age_and_only_a_mark_makes_it_longer() {
    let (start, old) = (overwritten(Followed, None), |began| read(began, Followed, 1, Some(1)));
    assert_breaks(&start, &[until(9000, old(601)), marked(old(6601))], &[]);
    assert_breaks(&start, &[old(602)], &[G3]);
    assert_breaks(&start, &[marked(old(6602))], &[G3]);
    assert_eq!(check(&[start, vec![old(401), marked(old(901))]].concat(), LIMITS).staleness, [300, 800]);
}

#[test]
fn g3_counts_from_when_forebay_was_told() {
    let (start, old) = (overwritten(Called, None), read(900, Called, 2, Some(1)));
    assert_breaks(&start, &[invalidate(400, Some(KEY)), old.clone()], &[]);
    assert_breaks(&start, &[invalidate(300, Some(KEY)), old], &[G3]);
}

#[test]
fn a_write_in_doubt_counts_once_somebody_has_seen_it() {
    let start = [
        write(10, Followed, 1, None),
        changed(write(100, Followed, 2, None), |write| write.acknowledged = false),
    ];
    let old = read(900, Followed, 1, Some(1));
    assert_breaks(&start, std::slice::from_ref(&old), &[]);
    assert_breaks(&start, &[read(200, Followed, 2, Some(2)), old], &[G3]);
}

#[test]
fn g3_a_mark_needs_a_failed_load_and_is_counted() {
    let start = [write(10, Followed, 1, None), marked(read(20, Followed, 1, Some(1)))];
    let counters = |stale, failed_loads| [at(30, What::Counters { node: 1, stale, failed_loads })];
    assert_breaks(&start, &counters(1, 1), &[]);
    assert_breaks(&start, &counters(0, 1), &[G3]);
    assert_breaks(&start, &counters(1, 0), &[G3]);
}

#[test]
fn g4_each_key_is_loaded_once_in_shared_statements() {
    let stampede = |statements| [at(0, What::Stampede { keys: vec![1, 2, 3], statements })];
    assert_breaks(&[], &stampede(vec![vec![1, 2, 2], vec![3]]), &[]);
    assert_breaks(&[], &stampede(vec![vec![1, 2], vec![2, 3]]), &[G4]);
    assert_breaks(&[], &stampede(vec![vec![1], vec![2], vec![3]]), &[G4]);
    assert_breaks(&[], &stampede(vec![]), &[G4]);
}

#[test]
fn g5_a_flood_stays_within_the_limit_and_is_answered() {
    let flood = |running, unanswered| [at(0, What::Flood { node: 1, running, unanswered })];
    assert_breaks(&[], &flood(16, 0), &[]);
    assert_breaks(&[], &flood(17, 0), &[G5]);
    assert_breaks(&[], &flood(16, 1), &[G5]);
}

#[test]
fn g6_no_write_is_lost_applied_twice_or_reordered() {
    let start = overwritten(Queued, Some(1));
    assert_breaks(&start, &[stored(200, Some(1)), at(300, What::Flush), stored(400, Some(2))], &[]);
    assert_breaks(&start, &[at(300, What::Flush), stored(400, Some(1))], &[G6]);
    assert_breaks(&start, &[stored(400, Some(3))], &[G6]);
    assert_breaks(&start, &[stored(50, Some(2))], &[G6]);
    assert_breaks(&start, &[stored(200, Some(2)), stored(300, Some(1))], &[G6]);
    assert_breaks(&start, &[read(200, Queued, 2, Some(3))], &[G6]);
}

#[test]
fn g6_excuses_an_erasure_only_for_writes_that_were_queued_and_a_failover_for_none() {
    let start = [overwritten(Queued, Some(1)), vec![at(300, What::Flush), stored(400, Some(1))]].concat();
    assert_breaks(&start, &[at(200, What::Erasure), read(900, Queued, 1, Some(1))], &[]);
    assert_breaks(&start, &[at(200, What::Erasure), stored(500, Some(3))], &[G6]);
    assert_breaks(&start, &[at(350, What::Erasure)], &[G6]);
    assert_breaks(&start, &[at(5, What::Erasure)], &[G6]);
    assert_breaks(&start, &[at(200, What::Failover)], &[G6]);
}

#[test]
fn g7_a_row_is_missing_only_if_it_lately_was() {
    let (start, missing) = ([write(10, Followed, 1, None)], |began| read(began, Followed, 1, None));
    assert_breaks(&start, &[missing(511)], &[]);
    assert_breaks(&start, &[missing(512)], &[G7]);
    assert_breaks(&start, &[marked(missing(5))], &[G7]);
    let delete = changed(write(900, Followed, 2, None), |write| write.deletes = true);
    assert_breaks(&start, &[until(900, missing(800)), delete.clone()], &[]);
    assert_breaks(&start, &[missing(800), delete], &[G7]);
    // The mark on a batch is for its values, and does not stretch the bound for its missing rows.
    let other = changed(write(10, Followed, 1, None), |write| write.key = 8);
    assert_breaks(&start, &[other, with(marked(missing(900)), |read| read.rows.push((8, Some(1))))], &[G7]);
}

#[test]
fn tokens_rise_and_holders_do_not_overlap_unawares() {
    let hold =
        |began: Time, token, kept| until(began + 50, at(began, What::Hold { asked: began - 1, token, kept }));
    let start = [hold(100, 5, true)];
    assert_breaks(&start, &[hold(200, 6, true), hold(220, 7, false)], &[]);
    assert_breaks(&start, &[hold(200, 5, true), at(150, What::Erasure)], &[Locks]);
    assert_breaks(&start, &[hold(120, 6, true)], &[Locks]);
    assert_breaks(&start, &[hold(120, 6, true), at(110, What::Failover)], &[]);
}

#[test]
fn a_fleet_must_recover() {
    assert_eq!(check(&[until(70, at(10, What::Recovery { recovered: true }))], LIMITS).recovery, 60);
    assert_breaks(&[], &[at(10, What::Recovery { recovered: false })], &[Recovery]);
}
