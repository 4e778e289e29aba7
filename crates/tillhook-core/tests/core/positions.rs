use serde_json::json;

use crate::events::*;

/// Checks exactly which pairs, by index, are in a certain order.
#[track_caller]
fn check(events: &[Event], expected: &[(usize, usize)]) {
    let peers: Vec<_> = events.iter().map(|event| event.read().position).collect();
    let pairs = (0..peers.len()).flat_map(|a| (0..peers.len()).map(move |b| (a, b)));
    assert_eq!(pairs.filter(|&(a, b)| peers[a].precedes(&peers[b], &peers)).collect::<Vec<_>>(), expected);
}

#[test]
fn an_end_then_the_second_then_the_lifecycle_decide() {
    check(&[sub("created", 0, json!({})), sub("updated", 0, json!({}))], &[(0, 1)]);
    for (earlier, later) in [
        (sub("updated", 9, json!({})), sub("deleted", 0, json!({}))),
        (intent("created", 9, json!({})), intent("canceled", 0, json!({}))),
        (
            session("completed", 0, json!({"payment_status": "unpaid"})),
            session("async_payment_succeeded", 0, json!({})),
        ),
        (invoice("sent", 0, json!({"status": "open"})), invoice("paid", 0, json!({}))),
        (refund("updated", 9, json!({})), refund("failed", 0, json!({"status": "failed"}))),
        (dispute("updated", 0, json!({})), dispute("closed", 0, json!({"status": "won"}))),
        (charge("succeeded", 0, json!({})), charge("refunded", 1, json!({}))),
        (customer("updated", 9, json!({})), customer("deleted", 0, json!({}))),
    ] {
        check(&[earlier, later], &[(0, 1)]);
    }
    let plan = |action, at| Event::new(&format!("plan.{action}"), at, json!({"id": "gold"}));
    check(&[plan("updated", 0), plan("updated", 0), plan("deleted", 0)], &[(0, 2), (1, 2)]);
    check(&[plan("deleted", 0), plan("created", 1)], &[(0, 1)]);
}

#[test]
fn the_chain_decides_within_a_second() {
    check(&[resized(0, 4, 3), resized(0, 3, 2), resized(0, 2, 1)], &[(0, 1), (0, 2), (1, 2)]);
    check(&[resized(0, 4, 3), resized(0, 2, 1)], &[]);
    check(&[resized(0, 4, 3), resized(0, 4, 3), sub("updated", 0, items("a", 3))], &[]);
    check(&[sub("updated", 0, items("a", 3)), resized(0, 3, 2)], &[(0, 1)]);
    let [a, b] = [resized(0, 4, 3), resized(0, 3, 2)].map(|event| event.read().position);
    assert!(a.precedes(&b, &[]));
}

#[test]
fn only_the_end_of_a_loop_is_certain() {
    check(&[resized(5, 1, 2), resized(5, 2, 1)], &[]);
    check(&[resized(0, 9, 2), resized(5, 1, 2), resized(5, 2, 1)], &[(0, 1), (0, 2), (2, 1)]);
    check(&[resized(5, 1, 2), resized(5, 2, 1), resized(9, 1, 2)], &[(0, 2), (1, 2)]);
}

#[test]
fn a_second_with_too_many_changes_is_left_undecided() {
    let peers: Vec<_> = (0..33).map(|n| resized(0, n, n + 1).read().position).collect();
    assert!(peers[0].precedes(&peers[1], &peers[..32]));
    assert!(!peers[0].precedes(&peers[1], &peers));
}

#[test]
fn a_thin_event_is_compared_with_a_snapshot_only_by_the_second() {
    let (updated, deleted) = (sub("updated", 0, json!({})), sub("deleted", 0, json!({})));
    check(&[updated.thin(), deleted.thin()], &[(0, 1)]);
    check(&[deleted.thin(), deleted.clone()], &[]);
    check(&[deleted, sub("updated", 1, json!({})).thin()], &[(0, 1)]);
}
