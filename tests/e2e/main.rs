//! Black-box tests that drive the built binary. Each folder but `support` is an area for `make test AREA=name`.

mod api;
mod capture;
mod cli;
mod cluster;
mod data;
mod deployment;
mod docs;
mod formats;
mod jdbc_source;
mod lake;
mod mirroring;
mod mongodb;
mod mysql;
mod plugins;
mod polling;
mod postgres;
mod released;
mod search_sink;
mod sinks;
mod support;
mod tasks;
mod topics;

/// `make test AREA=name` runs the tests whose path contains `name::`, so no inner module may end in an area's name.
#[test]
fn the_filter_of_an_area_selects_no_other_test() {
    let listing = support::output_of(std::process::Command::new(std::env::current_exe().unwrap()).arg("--list"));
    let tests = Vec::from_iter(listing.lines().filter_map(|line| line.strip_suffix(": test")));
    let areas = std::collections::BTreeSet::from_iter(tests.iter().filter_map(|test| Some(test.split_once("::")?.0)));
    assert!(areas.contains("docs"), "{listing}");
    for filter in areas.iter().map(|area| format!("{area}::")) {
        for test in tests.iter().filter(|test| test.contains(&filter)) {
            assert!(test.starts_with(&filter), "{filter} also selects {test}. Rename its module");
        }
    }
}
