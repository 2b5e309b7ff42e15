//! Merges the writes of a batch, without changing what they leave.
//!
//! Increments of a key are summed, and put off until its next other write or the end, where many keys share a
//! statement. A put or an update replaces the key's last one if that sets the same columns, unless one of them is
//! unique: then other rows' writes may depend on the value in between. Nor does it pass a delete, which
//! may cascade. All else keeps its order.

use std::collections::BTreeMap;

use foldhash::HashMap;
use forebay::Name;

use super::change::{Action, Cells, Change, Table};

pub(super) struct Merged {
    pub(super) in_order: Vec<Change>,
    /// Increments, of different keys, that come last.
    pub(super) sums: Vec<Change>,
}

pub(super) fn merge(table: Table<'_>, changes: Vec<(Name, Change)>) -> Merged {
    let mut in_order: Vec<Change> = Vec::new();
    let mut sums = BTreeMap::<Name, Change>::new();
    let mut latest = HashMap::<Name, usize>::default();
    for (name, change) in changes {
        if let (Some(Change { action: Action::Add(total), .. }), Action::Add(more)) =
            (sums.get_mut(&name), &change.action)
            && let Some(sum) = add(total, more)
        {
            *total = sum;
            continue;
        }
        if let Some(sum) = sums.remove(&name) {
            latest.remove(&name);
            in_order.push(sum);
        }
        match latest.get(&name) {
            _ if matches!(change.action, Action::Add(_)) => _ = sums.insert(name, change),
            Some(&at) if replaces(table, &change.action, &in_order[at].action) => {
                in_order[at].action = change.action
            }
            _ => {
                if matches!(change.action, Action::Delete) {
                    latest = HashMap::default();
                }
                latest.insert(name, in_order.len());
                in_order.push(change);
            }
        }
    }
    Merged { in_order, sums: sums.into_values().collect() }
}

fn add(total: &Cells<i64>, more: &Cells<i64>) -> Option<Cells<i64>> {
    let mut sum = total.clone();
    for &(place, amount) in more {
        match sum.binary_search_by_key(&place, |cell| cell.0) {
            Ok(at) => sum[at].1 = sum[at].1.checked_add(amount)?,
            Err(at) => sum.insert(at, (place, amount)),
        }
    }
    Some(sum)
}

fn replaces(table: Table<'_>, later: &Action, earlier: &Action) -> bool {
    let ((Action::Put(later), Action::Put(earlier)) | (Action::Update(later), Action::Update(earlier))) =
        (later, earlier)
    else {
        return false;
    };
    later.iter().map(|cell| cell.0).eq(earlier.iter().map(|cell| cell.0))
        && !later.iter().any(|cell| table.is_contested(cell.0))
}
