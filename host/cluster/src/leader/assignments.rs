//! Works out the next assignments. A unit that moves is first revoked, and is assigned again only once it has stopped.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexSet;

use super::balance::{Item, balance};
use crate::state::members::{Assignment, Unit};

/// What should run of one connector.
pub struct Demand {
    pub name: String,
    pub tasks: usize,
    pub version: i64,
    /// The workers that have the connector's plugins, as indexes into the assignments.
    pub eligible: Vec<usize>,
}

/// `current` has what each live worker runs or may still run. The `reserved` units wait for workers that may come back.
pub fn next_assignments(current: &[Assignment], reserved: &BTreeSet<Unit>, demands: &[Demand]) -> Vec<Assignment> {
    let mut next = balanced(current, reserved, demands);
    let mut stopping = BTreeMap::<String, Vec<Unit>>::new();
    for (old, new) in current.iter().zip(&mut next) {
        for unit in old.units.difference(&new.units).chain(&old.revoked) {
            stopping.entry(unit.connector.clone()).or_default().push(unit.clone());
            new.revoked.insert(unit.clone());
        }
    }
    // Tasks of another set may have other shares of the work, so all of them must have stopped.
    let conflict =
        |a: &Unit, b: &Unit| a.task == b.task || (a.task.is_some() && b.task.is_some() && a.version != b.version);
    let must_wait =
        |unit: &Unit| stopping.get(&unit.connector).is_some_and(|all| all.iter().any(|old| conflict(unit, old)));
    for (old, new) in current.iter().zip(&mut next) {
        new.units.retain(|unit| old.units.contains(unit) || !must_wait(unit));
    }
    next
}

/// Returns where each unit should end up. Connectors and tasks are balanced separately.
fn balanced(current: &[Assignment], reserved: &BTreeSet<Unit>, demands: &[Demand]) -> Vec<Assignment> {
    let mut owners = HashMap::new();
    for (worker, assignment) in current.iter().enumerate() {
        owners.extend(assignment.units.iter().map(|unit| (unit, worker)));
    }
    let everyone = Vec::from_iter(0..current.len());
    let mut classes = IndexSet::new();
    let mut connectors = Vec::new();
    let mut tasks = Vec::new();
    for Demand { name, tasks: task_count, version, eligible } in demands {
        // If no worker has the plugin, any can run the connector, whose status then says so.
        let candidates = if eligible.is_empty() { &everyone } else { eligible };
        let unit = Unit::connector(name);
        let owner = owners.get(&unit).copied().filter(|owner| candidates.contains(owner));
        let (class, _) = classes.insert_full(candidates);
        connectors.push((unit, Item { class, owner }));

        let (class, _) = classes.insert_full(eligible);
        for task in 0..*task_count {
            let unit = Unit { connector: name.clone(), task: Some(task), version: *version };
            let owner = owners.get(&unit).copied();
            tasks.push((unit, Item { class, owner }));
        }
    }

    let eligible = Vec::from_iter(classes.into_iter().cloned());
    let mut next =
        Vec::from_iter(current.iter().map(|old| Assignment { worker_id: old.worker_id.clone(), ..Default::default() }));
    for kind in [connectors, tasks] {
        let (units, items): (Vec<_>, Vec<_>) = kind.into_iter().filter(|(unit, _)| !reserved.contains(unit)).unzip();
        for (unit, owner) in units.into_iter().zip(balance(current.len(), &eligible, &items)) {
            if let Some(owner) = owner {
                next[owner].units.insert(unit);
            }
        }
    }
    next
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn demands(connectors: usize, tasks: usize, workers: usize) -> Vec<Demand> {
        let one = |at| Demand {
            name: format!("connector-number-{at:05}"),
            tasks,
            version: 1_000_000,
            eligible: (0..workers).collect(),
        };
        (0..connectors).map(one).collect()
    }

    fn settle(mut current: Vec<Assignment>, demands: &[Demand]) -> Vec<Assignment> {
        for _ in 0..4 {
            current.iter_mut().for_each(|own| own.revoked.clear());
            let next = next_assignments(&current, &BTreeSet::new(), demands);
            if next == current {
                return next;
            }
            current = next;
        }
        panic!("it does not settle");
    }

    #[test]
    fn nothing_runs_twice_or_beside_an_older_set_however_slowly_workers_stop() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut current = vec![Assignment::default()];
            let mut demands = demands(3, 4, 1);
            for _ in 0..60 {
                match random.u8(..8) {
                    0 => current.push(Assignment::default()),
                    1 if current.len() > 1 => _ = current.remove(random.usize(..current.len())),
                    2 => {
                        let changed = &mut demands[random.usize(..3)];
                        changed.version += 1;
                        changed.tasks = random.usize(..6);
                    }
                    _ => random.choice(&mut current).unwrap().revoked.clear(),
                }
                demands.iter_mut().for_each(|one| one.eligible = (0..current.len()).collect());
                current = next_assignments(&current, &BTreeSet::new(), &demands);
                let owned = Vec::from_iter(current.iter().flat_map(Assignment::owned));
                for (a, b) in owned.iter().enumerate().flat_map(|(at, a)| owned[..at].iter().map(move |b| (a, b))) {
                    let are_tasks = a.task.is_some() && b.task.is_some();
                    assert!(
                        a.connector != b.connector || a.task != b.task && (!are_tasks || a.version == b.version),
                        "seed {seed}"
                    );
                }
            }
            let all: usize = settle(current, &demands).iter().map(|own| own.units.len()).sum();
            assert_eq!(all, demands.iter().map(|one| one.tasks + 1).sum::<usize>(), "seed {seed}");
        }
    }

    #[test]
    fn what_an_absent_worker_ran_waits_for_it() {
        let mut current = settle(vec![Assignment::default(); 2], &demands(2, 2, 2));
        let demands = demands(2, 2, 1);
        let absent = current.pop().unwrap().units;
        assert_eq!(next_assignments(&current, &absent, &demands), current);
    }

    /// With `--nocapture` it prints the figures in the docs.
    #[test]
    fn simulation_of_100_workers_and_10_000_tasks() {
        let step = |event: &str, current: Vec<Assignment>| {
            let demands = demands(1000, 10, current.len());
            let started = Instant::now();
            let first = next_assignments(&current, &BTreeSet::new(), &demands);
            let time = started.elapsed();
            let stopped = first.iter().flat_map(|own| &own.revoked).filter(|unit| unit.task.is_some()).count();
            let next = settle(current.clone(), &demands);
            let sizes = Vec::from_iter(
                next.iter()
                    .zip(&current)
                    .filter(|(new, old)| new != old)
                    .map(|(new, _)| crate::record::to_json(new).len()),
            );
            println!(
                "{event}: {time:.0?}, {stopped} tasks stopped, {} records of {} bytes",
                sizes.len(),
                sizes.iter().sum::<usize>()
            );
            let loads =
                Vec::from_iter(next.iter().map(|own| own.units.iter().filter(|unit| unit.task.is_some()).count()));
            assert!(
                loads.iter().sum::<usize>() == 10_000 && loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1
            );
            (next, stopped)
        };
        let (mut current, _) = step("start", vec![Assignment::default(); 100]);
        current.remove(17);
        let (mut current, stopped) = step("departure", current);
        assert_eq!(stopped, 0);
        current.push(Assignment::default());
        assert_eq!(step("join", current).1, 100);
        let (mut current, _) = step("one worker", vec![Assignment::default()]);
        current.resize(100, Assignment::default());
        assert_eq!(step("from one to 100", current).1, 9900);
    }
}
