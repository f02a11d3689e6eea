//! Spreads work evenly over the workers that can run it, and moves as little as that allows.

use std::collections::BTreeMap;

/// One connector or task. Workers are known by their index.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    /// This is an index into the lists of eligible workers.
    pub class: usize,
    /// The item may stay with its owner even if that is no longer eligible.
    pub owner: Option<usize>,
}

/// The order of the fields ranks the moves: first by how much they even out, and then by whether they stop nothing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    load_difference: usize,
    stops_nothing: bool,
    class: usize,
    from: usize,
    to: usize,
}

/// Returns the worker of each item, unless none is eligible. Afterwards no item could go to a worker with two fewer.
pub fn balance(workers: usize, eligible: &[Vec<usize>], items: &[Item]) -> Vec<Option<usize>> {
    let mut owners = Vec::from_iter(items.iter().map(|item| item.owner));
    let mut loads = vec![0_usize; workers];
    for &owner in owners.iter().flatten() {
        loads[owner] += 1;
    }
    let least_loaded =
        |class: usize, loads: &[usize]| eligible[class].iter().copied().min_by_key(|&worker| loads[worker]);

    // The items with the fewest eligible workers are placed first.
    let mut unowned = Vec::from_iter((0..items.len()).filter(|&index| items[index].owner.is_none()));
    unowned.sort_by_key(|&index| eligible[items[index].class].len());
    for index in unowned {
        if let Some(worker) = least_loaded(items[index].class, &loads) {
            owners[index] = Some(worker);
            loads[worker] += 1;
        }
    }

    // Each class has a stack for each worker. Items that do not run yet are on top, since moving those costs nothing.
    let mut stacks = BTreeMap::<usize, BTreeMap<usize, Vec<usize>>>::new();
    let mut placed = Vec::from_iter(owners.iter().enumerate().filter_map(|(index, owner)| Some((index, (*owner)?))));
    placed.sort_by_key(|&(index, _)| items[index].owner.is_none());
    for (index, owner) in placed {
        stacks.entry(items[index].class).or_default().entry(owner).or_default().push(index);
    }
    loop {
        let best_move = |(&class, by_worker): (&usize, &BTreeMap<usize, Vec<usize>>)| {
            let tops = by_worker.iter().filter_map(|(&worker, stack)| {
                Some((loads[worker], items[*stack.last()?].owner != Some(worker), worker))
            });
            let (load, stops_nothing, from) = tops.max()?;
            let to = least_loaded(class, &loads)?;
            (load > loads[to] + 1).then(|| Move { load_difference: load - loads[to], stops_nothing, class, from, to })
        };
        let Some(Move { class, from, to, .. }) = stacks.iter().filter_map(best_move).max() else { return owners };
        let by_worker = stacks.entry(class).or_default();
        let index = by_worker.entry(from).or_default().pop().expect("the move was made from this stack's top");
        by_worker.entry(to).or_default().push(index);
        owners[index] = Some(to);
        loads[from] -= 1;
        loads[to] += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_case(random: &mut fastrand::Rng, workers: usize, classes: usize) -> (Vec<Vec<usize>>, Vec<Item>) {
        let eligible = Vec::from_iter(
            (0..classes).map(|kind| Vec::from_iter((0..workers).filter(|_| kind == 0 || random.bool()))),
        );
        let item = |_| {
            let class = random.usize(..classes);
            Item { class, owner: random.choice(&eligible[class]).copied().filter(|_| random.u8(..4) > 0) }
        };
        let items = (0..60).map(item).collect();
        (eligible, items)
    }

    #[test]
    fn the_result_is_eligible_balanced_and_stable() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let workers = random.usize(1..8);
            let (eligible, mut items) = random_case(&mut random, workers, 4);
            let owners = balance(workers, &eligible, &items);
            let load = |worker| owners.iter().filter(|owner| **owner == Some(worker)).count();
            for (item, owner) in items.iter_mut().zip(&owners) {
                let eligible = &eligible[item.class];
                assert!(owner.map_or(eligible.is_empty(), |owner| eligible.contains(&owner)), "seed {seed}");
                assert!(eligible.iter().all(|&other| load(owner.unwrap()) <= load(other) + 1), "seed {seed}");
                item.owner = *owner;
            }
            assert_eq!(balance(workers, &eligible, &items), owners, "seed {seed}");
        }
    }

    #[test]
    fn among_equal_workers_no_fewer_moves_would_do() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let workers = random.usize(1..12);
            let (eligible, items) = random_case(&mut random, workers, 1);
            let owners = balance(workers, &eligible, &items);
            let moved =
                items.iter().zip(owners).filter(|(item, owner)| item.owner.is_some() && item.owner != *owner).count();
            let mut loads =
                Vec::from_iter((0..workers).map(|at| items.iter().filter(|item| item.owner == Some(at)).count()));
            loads.sort_by(|a, b| b.cmp(a));
            let quota = |rank| items.len() / workers + usize::from(rank < items.len() % workers);
            assert_eq!(
                moved,
                loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(quota(rank))).sum::<usize>(),
                "seed {seed}"
            );
        }
    }
}
