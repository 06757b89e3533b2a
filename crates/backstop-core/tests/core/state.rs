use backstop_core::state::{BoundedMap, FailureWindow};

#[test]
fn a_full_map_forgets_the_oldest_that_is_not_worth_keeping() {
    let mut map = BoundedMap::default();
    for key in 0..100_000 {
        map.insert(key, key == 0, |&is_precious| is_precious);
    }
    assert_eq!(map.iter().count(), 16_384);
    assert_eq!([0, 1, 99_999].map(|key| map.peek(&key).is_some()), [true, false, true]);
}

#[test]
fn a_map_of_nothing_but_precious_entries_is_bounded_too() {
    let mut map = BoundedMap::default();
    let forgotten = (0..17_000).filter_map(|key| map.insert(key, (), |()| true)).count();
    assert_eq!(forgotten, 17_000 - 16_384);
}

#[test]
fn a_window_counts_only_the_latest_calls() {
    let mut window = FailureWindow::default();
    assert_eq!(window.failure_rate(), None);
    for has_failed in [true, true, false, true, false, false] {
        window.add(has_failed, 4);
    }
    assert_eq!((window.calls(), window.failures(), window.failure_rate()), (4, 1, Some(0.25)));
}
