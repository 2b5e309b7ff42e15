use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::feed::binlog::table_map;

/// A row of the table `(id INT, name VARCHAR, stock INT)`, with `None` for NULL.
type Row = [Option<Vec<u8>>; 3];

const COLUMNS: [Storage; 3] = [Storage::Integer(4), Storage::Bytes(1), Storage::Integer(4)];

fn plan(columns: &[Storage], key: Vec<(usize, Speller)>, updates: Vec<usize>) -> Plan {
    Plan::new(columns, vec![Take { watch: 0, inserts: true, deletes: true, updates, key: Some(key) }])
}

fn rows<'a>(operation: Operation, columns: usize, present: [&'a [u8]; 2], images: &'a [u8]) -> Rows<'a> {
    Rows { table: 1, operation, columns, present, images, compressed: false }
}

fn write_image(row: &Row, present: u8, out: &mut Vec<u8>) {
    let cells: Vec<_> = row.iter().enumerate().filter(|(index, _)| present >> index & 1 == 1).collect();
    out.push(cells.iter().enumerate().map(|(at, (_, cell))| u8::from(cell.is_none()) << at).sum());
    for (index, bytes) in cells.into_iter().filter_map(|(index, cell)| Some((index, cell.as_ref()?))) {
        out.extend((index == 1).then_some(bytes.len() as u8));
        out.extend(bytes);
    }
}

fn random_row(random: &mut Rng) -> Row {
    let name = (random.u8(..4) > 0).then(|| vec![random.u8(b'a'..=b'b'); random.usize(..3)]);
    let mut number = || Some(random.i32(-1..2).to_le_bytes().to_vec());
    [number(), name, number()]
}

/// The names that were touched, or `None` for all.
fn names(touched: Touched) -> Option<BTreeSet<Option<Vec<u8>>>> {
    let text = |part: Part<'_>| if let Part::Spelled(text) = part { Some(text.to_vec()) } else { None };
    match touched.into_keys().next() {
        None => Some(BTreeSet::new()),
        Some((_, Keys::All)) => None,
        Some((_, Keys::Some { values, .. })) => {
            Some(values.iter().flat_map(Values::parts).map(text).collect())
        }
    }
}

#[test]
fn an_update_gives_both_keys_if_it_changes_what_matters_and_clears_if_it_hides_them() {
    let plan = plan(&COLUMNS, vec![(1, Speller::Utf8)], vec![0, 1]);
    let mut random = Rng::with_seed(3);
    for _ in 0..5000 {
        let present = [random.u8(1..8), random.u8(1..8)];
        let (mut images, mut expected) = (Vec::new(), Some(BTreeSet::new()));
        for _ in 0..random.usize(1..4) {
            let (old, new) = (random_row(&mut random), random_row(&mut random));
            write_image(&old, present[0], &mut images);
            write_image(&new, present[1], &mut images);
            let has = |image: usize, column: usize| present[image] >> column & 1 == 1;
            if (0..2).any(|column| has(1, column) && (!has(0, column) || old[column] != new[column])) {
                expected = expected.filter(|_| has(0, 1));
                let keys = [old[1].clone(), if has(1, 1) { new[1].clone() } else { old[1].clone() }];
                expected.iter_mut().for_each(|expected| expected.extend(keys.clone()));
            }
        }
        let mut touched = Touched::default();
        plan.walk(&rows(Operation::Update, 3, [&present[..1], &present[1..]], &images), &mut touched);
        assert_eq!(names(touched), expected);
    }
}

#[test]
fn rows_that_are_cut_short_or_have_other_columns_clear() {
    let plan = plan(&COLUMNS, vec![(0, Speller::Signed)], vec![0]);
    let mut images = Vec::new();
    write_image(&random_row(&mut Rng::with_seed(4)), 7, &mut images);
    for (columns, length) in (0..images.len()).map(|length| (3, length)).chain([(4, images.len())]) {
        let mut touched = Touched::default();
        plan.walk(&rows(Operation::Insert, columns, [&[7], &[7]], &images[..length]), &mut touched);
        assert!(touched.is_cleared(0), "{columns} columns in {length} bytes");
    }
}

#[test]
fn no_map_and_no_rows_make_the_walker_panic() {
    let codes = [1, 2, 3, 4, 8, 9, 10, 13, 15, 16, 17, 18, 19, 20, 141, 245, 246, 252, 254];
    let operations = [Operation::Insert, Operation::Update, Operation::PartialUpdate, Operation::Delete];
    let mut random = Rng::with_seed(5);
    let mut spelled = 0;
    for _ in 0..200_000 {
        let most = random.choice([2, 9, 255]).unwrap();
        let (count, details) = (random.u8(1..3), random.u8(..4));
        let mut map = vec![count];
        map.extend((0..count).map(|_| random.choice(codes).unwrap()));
        map.push(details);
        map.extend((0..details).map(|_| random.u8(..=most)));
        let Some(columns) = table_map::columns(Cursor(&map)) else { continue };
        let (digits, precision) = (random.u8(..7), random.u8(..=most));
        let speller = random.choice([
            Speller::Signed,
            Speller::Year,
            Speller::Date,
            Speller::Uuid,
            Speller::Enum(Vec::new()),
            Speller::Set(Vec::new()),
            Speller::Time(digits),
            Speller::DateTime(digits),
            Speller::Timestamp(digits),
            Speller::Decimal { precision, scale: digits },
        ]);
        let plan = plan(&columns, vec![(0, speller.unwrap())], vec![0]);
        let images: Vec<u8> = (0..random.usize(..20)).map(|_| random.u8(..=most)).collect();
        let (present, operation) = ([random.u8(..4), random.u8(..4)], random.choice(operations).unwrap());
        let mut touched = Touched::default();
        plan.walk(&rows(operation, columns.len(), [&present[..1], &present[1..]], &images), &mut touched);
        spelled += usize::from(!touched.is_empty() && !touched.is_cleared(0));
    }
    assert!(spelled > 100, "{spelled}");
}
