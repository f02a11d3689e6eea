//! Spreads work evenly over the workers that can run it, and moves as little as that allows.

use std::collections::BTreeMap;

/// One connector or task. Workers are numbered.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// An index into the lists of able workers.
    pub needs: usize,
    /// It may stay there even if that worker is no longer able to start it.
    pub owner: Option<usize>,
}

/// The worker for each piece, unless none is able. Afterwards no piece could go to a worker that has two fewer.
pub fn assign(workers: usize, able: &[Vec<usize>], pieces: &[Piece]) -> Vec<Option<usize>> {
    let mut owners = Vec::from_iter(pieces.iter().map(|piece| piece.owner));
    let mut loads = vec![0_usize; workers];
    owners.iter().flatten().for_each(|&owner| loads[owner] += 1);
    let lightest = |needs: usize, loads: &[usize]| able[needs].iter().copied().min_by_key(|&worker| loads[worker]);

    // Those with the least choice go first.
    let mut free = Vec::from_iter((0..pieces.len()).filter(|&at| pieces[at].owner.is_none()));
    free.sort_by_key(|&at| able[pieces[at].needs].len());
    for at in free {
        owners[at] = lightest(pieces[at].needs, &loads).inspect(|&worker| loads[worker] += 1);
    }

    // By need and worker, with the pieces that do not run yet last, since moving those costs nothing.
    let mut stacks = BTreeMap::<usize, BTreeMap<usize, Vec<usize>>>::new();
    let mut placed = Vec::from_iter(owners.iter().enumerate().filter_map(|(at, owner)| Some((at, (*owner)?))));
    placed.sort_by_key(|&(at, _)| pieces[at].owner.is_none());
    placed
        .into_iter()
        .for_each(|(at, owner)| stacks.entry(pieces[at].needs).or_default().entry(owner).or_default().push(at));
    loop {
        let best_move = |(&needs, held): (&usize, &BTreeMap<usize, Vec<usize>>)| {
            let tops = held.iter().filter_map(|(&worker, stack)| {
                Some((loads[worker], pieces[*stack.last()?].owner != Some(worker), worker))
            });
            let ((load, is_free, from), to) = (tops.max()?, lightest(needs, &loads)?);
            (load > loads[to] + 1).then(|| (load - loads[to], is_free, needs, from, to))
        };
        let Some((.., needs, from, to)) = stacks.iter().filter_map(best_move).max() else { return owners };
        let held = stacks.entry(needs).or_default();
        let at = held.entry(from).or_default().pop().expect("it has a top");
        held.entry(to).or_default().push(at);
        (owners[at], loads[from], loads[to]) = (Some(to), loads[from] - 1, loads[to] + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_case(random: &mut fastrand::Rng, workers: usize, kinds: usize) -> (Vec<Vec<usize>>, Vec<Piece>) {
        let able =
            Vec::from_iter((0..kinds).map(|kind| Vec::from_iter((0..workers).filter(|_| kind == 0 || random.bool()))));
        let piece = |_| {
            let needs = random.usize(..kinds);
            Piece { needs, owner: random.choice(&able[needs]).copied().filter(|_| random.u8(..4) > 0) }
        };
        let pieces = (0..60).map(piece).collect();
        (able, pieces)
    }

    #[test]
    fn the_result_is_able_balanced_and_stable() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let workers = random.usize(1..8);
            let (able, mut pieces) = random_case(&mut random, workers, 4);
            let owners = assign(workers, &able, &pieces);
            let load = |worker| owners.iter().filter(|owner| **owner == Some(worker)).count();
            for (piece, owner) in pieces.iter_mut().zip(&owners) {
                let able = &able[piece.needs];
                assert!(owner.map_or(able.is_empty(), |owner| able.contains(&owner)), "seed {seed}");
                assert!(able.iter().all(|&other| load(owner.unwrap()) <= load(other) + 1), "seed {seed}");
                piece.owner = *owner;
            }
            assert_eq!(assign(workers, &able, &pieces), owners, "seed {seed}");
        }
    }

    #[test]
    fn among_equal_workers_no_fewer_moves_would_do() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let workers = random.usize(1..12);
            let (able, pieces) = random_case(&mut random, workers, 1);
            let owners = assign(workers, &able, &pieces);
            let moved = pieces
                .iter()
                .zip(owners)
                .filter(|(piece, owner)| piece.owner.is_some() && piece.owner != *owner)
                .count();
            let mut loads =
                Vec::from_iter((0..workers).map(|at| pieces.iter().filter(|piece| piece.owner == Some(at)).count()));
            loads.sort_by(|a, b| b.cmp(a));
            let quota = |rank| pieces.len() / workers + usize::from(rank < pieces.len() % workers);
            assert_eq!(
                moved,
                loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(quota(rank))).sum::<usize>(),
                "seed {seed}"
            );
        }
    }
}
