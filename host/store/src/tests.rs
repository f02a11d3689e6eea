use std::collections::BTreeMap;

use ferrule_model::plugin::Position;

use crate::{PositionUpdate, Store, StoreError};

fn update(offset: &str, state: &[(&str, Option<&[u8]>)]) -> BTreeMap<String, PositionUpdate> {
    let state = state.iter().map(|(key, value)| (key.to_string(), value.map(Vec::from))).collect();
    [("p".into(), PositionUpdate { offset: offset.into(), state })].into()
}

fn position(offset: &str, state: &[(&str, &[u8])], stale: bool) -> Option<Position> {
    let state = state.iter().map(|(key, value)| (key.to_string(), value.to_vec())).collect();
    Some(Position { offset: offset.into(), state, stale })
}

#[tokio::test]
async fn state_is_stale_while_its_offset_is_moved_and_gone_after_the_next_checkpoint() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    let alter = |offset: Option<&str>| store.alter_source_offsets("c", [("p".into(), offset.map(Into::into))].into());
    let read = async || store.position("c", "p").await.unwrap();

    store.checkpoint("c", update("1", &[("a", Some(b"x")), ("b", Some(b"y"))])).await.unwrap();
    store.checkpoint("c", update("2", &[("b", None)])).await.unwrap();
    assert_eq!(read().await, position("2", &[("a", b"x")], false));
    alter(Some("1")).await.unwrap();
    assert_eq!(read().await, position("1", &[("a", b"x")], true));
    alter(Some("2")).await.unwrap();
    assert_eq!(read().await, position("2", &[("a", b"x")], false));
    alter(Some("9")).await.unwrap();
    store.checkpoint("c", update("10", &[("c", Some(b"z"))])).await.unwrap();
    assert_eq!(read().await, position("10", &[("c", b"z")], false));
    alter(None).await.unwrap();
    assert_eq!(read().await, None);
    alter(Some("10")).await.unwrap();
    assert_eq!(read().await, position("10", &[], false));
}

#[tokio::test]
async fn a_name_that_starts_another_does_not_see_its_offsets() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.checkpoint("orders-eu", update("1", &[])).await.unwrap();
    assert_eq!(store.source_offsets("orders").await.unwrap(), BTreeMap::new());
}

#[tokio::test]
async fn a_checkpoint_past_the_limit_is_refused_whole() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.checkpoint("c", update("1", &[])).await.unwrap();
    let refused = store.checkpoint("c", update("2", &[("huge", Some(&vec![0; 256 << 20]))])).await;
    assert!(matches!(refused, Err(StoreError::Refused(_))));
    assert_eq!(store.position("c", "p").await.unwrap(), position("1", &[], false));
}

#[tokio::test]
async fn overwritten_checkpoints_give_their_space_back() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    for offset in 0..3000 {
        store.checkpoint("c", update(&offset.to_string(), &[("a", Some(&[7; 20_000]))])).await.unwrap();
    }
    let size = std::fs::metadata(dir.path().join("store/db")).unwrap().len();
    assert!(size < 10 << 20, "60 MB were written, and the log still takes {size} bytes");
}
