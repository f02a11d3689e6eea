//! The next assignments. A unit that moves is first taken away, and given anew only once it is known to have stopped.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::assignor::{Piece, assign};
use super::control::{Assignment, Unit};

/// What should run of one connector.
pub struct Wanted {
    pub name: String,
    pub tasks: usize,
    pub version: i64,
    /// The workers that have its plugins, by their places among the assignments.
    pub able: Vec<usize>,
}

/// `current` has what each live worker runs or may still run. `absent` is kept for workers that may come back.
pub fn plan(current: &[Assignment], absent: &BTreeSet<Unit>, wanted: &[Wanted]) -> Vec<Assignment> {
    let owners: HashMap<_, _> =
        current.iter().enumerate().flat_map(|(at, own)| own.units.iter().map(move |unit| (unit, at))).collect();
    let (everyone, mut needs) = (Vec::from_iter(0..current.len()), indexmap::IndexSet::new());
    let (mut connectors, mut tasks) = (Vec::new(), Vec::new());
    for Wanted { name, tasks: count, version, able } in wanted {
        // Where no worker has the plugin, any can say so in the connector's status.
        let (unit, reporters) = (Unit::connector(name), if able.is_empty() { &everyone } else { able });
        let owner = owners.get(&unit).copied().filter(|owner| reporters.contains(owner));
        connectors.push((unit, Piece { needs: needs.insert_full(reporters).0, owner }));
        let needs = needs.insert_full(able).0;
        for unit in (0..*count).map(|task| Unit { connector: name.clone(), task: Some(task), version: *version }) {
            let owner = owners.get(&unit).copied();
            tasks.push((unit, Piece { needs, owner }));
        }
    }

    let able = Vec::from_iter(needs.into_iter().cloned());
    let mut next =
        Vec::from_iter(current.iter().map(|own| Assignment { worker_id: own.worker_id.clone(), ..Default::default() }));
    for kind in [connectors, tasks] {
        let (units, pieces): (Vec<_>, Vec<_>) = kind.into_iter().filter(|(unit, _)| !absent.contains(unit)).unzip();
        for (unit, owner) in units.into_iter().zip(assign(current.len(), &able, &pieces)) {
            owner.map(|owner| next[owner].units.insert(unit));
        }
    }

    let mut stopping = BTreeMap::<String, Vec<Unit>>::new();
    for (own, next) in current.iter().zip(&mut next) {
        for unit in own.units.difference(&next.units).chain(&own.releasing) {
            stopping.entry(unit.connector.clone()).or_default().push(unit.clone());
            next.releasing.insert(unit.clone());
        }
    }
    // Tasks of another set may have other shares of the work, so all of them must have stopped.
    let clashes =
        |a: &Unit, b: &Unit| a.task == b.task || (a.task.is_some() && b.task.is_some() && a.version != b.version);
    for (own, next) in current.iter().zip(&mut next) {
        let must_wait =
            |unit: &Unit| stopping.get(&unit.connector).is_some_and(|all| all.iter().any(|old| clashes(unit, old)));
        next.units.retain(|unit| own.units.contains(unit) || !must_wait(unit));
    }
    next
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn wanted(connectors: usize, tasks: usize, workers: usize) -> Vec<Wanted> {
        let one = |at| Wanted {
            name: format!("connector-number-{at:05}"),
            tasks,
            version: 1_000_000,
            able: (0..workers).collect(),
        };
        (0..connectors).map(one).collect()
    }

    fn settle(mut current: Vec<Assignment>, wanted: &[Wanted]) -> Vec<Assignment> {
        for _ in 0..4 {
            current.iter_mut().for_each(|own| own.releasing.clear());
            let next = plan(&current, &BTreeSet::new(), wanted);
            if next == current {
                return next;
            }
            current = next;
        }
        panic!("it does not settle");
    }

    #[test]
    fn nothing_runs_twice_or_beside_an_older_set_however_slowly_workers_let_go() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut current, mut wanted) = (vec![Assignment::default()], wanted(3, 4, 1));
            for _ in 0..60 {
                match random.u8(..8) {
                    0 => current.push(Assignment::default()),
                    1 if current.len() > 1 => _ = current.remove(random.usize(..current.len())),
                    2 => {
                        let changed = &mut wanted[random.usize(..3)];
                        (changed.version, changed.tasks) = (changed.version + 1, random.usize(..6));
                    }
                    _ => random.choice(&mut current).unwrap().releasing.clear(),
                }
                wanted.iter_mut().for_each(|one| one.able = (0..current.len()).collect());
                current = plan(&current, &BTreeSet::new(), &wanted);
                let held = Vec::from_iter(current.iter().flat_map(Assignment::held));
                for (a, b) in held.iter().enumerate().flat_map(|(at, a)| held[..at].iter().map(move |b| (a, b))) {
                    let are_tasks = a.task.is_some() && b.task.is_some();
                    assert!(
                        a.connector != b.connector || a.task != b.task && (!are_tasks || a.version == b.version),
                        "seed {seed}"
                    );
                }
            }
            let all: usize = settle(current, &wanted).iter().map(|own| own.units.len()).sum();
            assert_eq!(all, wanted.iter().map(|one| one.tasks + 1).sum::<usize>(), "seed {seed}");
        }
    }

    #[test]
    fn what_an_absent_worker_ran_waits_for_it() {
        let (mut current, wanted) = (settle(vec![Assignment::default(); 2], &wanted(2, 2, 2)), wanted(2, 2, 1));
        let absent = current.pop().unwrap().units;
        assert_eq!(plan(&current, &absent, &wanted), current);
    }

    /// With `--nocapture` it prints the figures in the docs.
    #[test]
    fn simulation_of_100_workers_and_10_000_tasks() {
        let step = |event: &str, current: Vec<Assignment>| {
            let (wanted, started) = (wanted(1000, 10, current.len()), Instant::now());
            let first = plan(&current, &BTreeSet::new(), &wanted);
            let (time, stopped) = (
                started.elapsed(),
                first.iter().flat_map(|own| &own.releasing).filter(|unit| unit.task.is_some()).count(),
            );
            let next = settle(current.clone(), &wanted);
            let sizes = Vec::from_iter(
                next.iter()
                    .zip(&current)
                    .filter(|(new, old)| new != old)
                    .map(|(new, _)| super::super::entry::json(new).len()),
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
