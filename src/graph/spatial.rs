//! Searches point clouds for neighbours: through a k-d tree in few dimensions, and by tiles of distances in many.
//!
//! A candidate's key is the bits of its squared distance and then its number, so ties go to the lower number whatever
//! the order of the search. Distances to points and to boxes round alike, so the tree finds what brute force would.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use super::Csr;
use crate::error::{Result, point_not_finite};
use crate::matrix::Matrix;
use crate::process::interrupt::{self, Flag};
use crate::process::threads;

/// The most dimensions in which boxes rule out enough points to repay a tree.
pub const TREE_DIMENSIONS: usize = 8;
/// The points in a leaf, whose distances are worked out together.
const LEAF: usize = 32;
/// Without a tree, this many points share each load of a leaf.
const TILE: usize = 4;
/// With more leaves than this within a radius, each point walks the tree itself, and can stop once its list is full.
const NEARBY: usize = 64;
const POINTS_PER_TASK: usize = 256;

#[derive(Clone, Copy)]
pub struct Query {
    pub most: usize,
    /// Neighbours' squared distances are below this.
    pub reach: Option<f32>,
    pub finds_itself: bool,
    /// Whether only the number of neighbours is wanted.
    pub only_counts: bool,
}

/// The neighbours of some points.
#[derive(Default)]
pub struct Found {
    /// Each point, with its number of neighbours.
    pub counts: Vec<(u32, u32)>,
    /// Those of one point after another, nearest first.
    pub neighbours: Vec<u32>,
}

/// `clouds` lists the points of each cloud, in ascending order.
pub fn search(level: Level, points: &Matrix, clouds: &Csr, query: Query) -> Result<Vec<Found>> {
    if clouds.indices().iter().any(|&point| points.row(point as usize).iter().any(|value| !value.is_finite())) {
        return Err(point_not_finite());
    }
    let interrupt = Flag::current();
    let in_cloud = |number: usize| {
        let cloud = Cloud::new(points, clouds.sources(number));
        let task = |first: usize| match interrupt.is_raised() {
            true => Found::default(),
            false => {
                dispatch!(level, simd => cloud.search(simd, first..cloud.points.len().min(first + POINTS_PER_TASK), query))
            }
        };
        (0..cloud.points.len()).into_par_iter().step_by(POINTS_PER_TASK).map(task).collect::<Vec<_>>()
    };
    // A search is long even if a program's other steps are too small to enter the pool.
    let found = match clouds.rows() == 1 && clouds.edges() <= POINTS_PER_TASK {
        true => threads::parallel(|| in_cloud(0)),
        false => threads::join(|| (0..clouds.rows()).into_par_iter().flat_map_iter(in_cloud).collect(), || ()).0,
    };
    interrupt::check().map(|()| found)
}

#[derive(Clone, Copy, Default)]
struct Bounds {
    low: [f32; TREE_DIMENSIONS],
    high: [f32; TREE_DIMENSIONS],
    /// The lowest number of a point in it, without which equal points would all have to be visited.
    least: u32,
}

struct Cloud {
    width: usize,
    /// In the tree's order.
    points: Vec<u32>,
    /// For each leaf, each axis of its points.
    leaves: Vec<[f32; LEAF]>,
    /// The nodes of a complete binary tree from left to right, so that leaves are at even places. It may be empty.
    tree: Vec<Bounds>,
}

/// Orders `entries` into a subtree, whose left half is full. Each is a coordinate, which it overwrites, and a point.
fn build(points: &Matrix, entries: &mut [(f32, u32)], tree: &mut [Bounds]) {
    let mut bounds = Bounds { low: [f32::MAX; TREE_DIMENSIONS], high: [f32::MIN; TREE_DIMENSIONS], least: u32::MAX };
    for &(_, point) in &*entries {
        for ((low, high), &value) in bounds.low.iter_mut().zip(&mut bounds.high).zip(points.row(point as usize)) {
            (*low, *high) = (if value < *low { value } else { *low }, if value > *high { value } else { *high });
        }
        bounds.least = bounds.least.min(point);
    }
    let (left, rest) = tree.split_at_mut(tree.len() / 2);
    let Some((own, right)) = rest.split_first_mut() else { return };
    *own = bounds;
    let half = (left.len().div_ceil(2) * LEAF).min(entries.len());
    if (1..entries.len()).contains(&half) {
        let extent = |axis: &usize| bounds.high[*axis] - bounds.low[*axis];
        let axis = (0..points.width()).max_by(|a, b| extent(a).total_cmp(&extent(b))).unwrap_or(0);
        entries.iter_mut().for_each(|entry| entry.0 = points.row(entry.1 as usize)[axis]);
        entries.select_nth_unstable_by(half, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    }
    let (lower, upper) = entries.split_at_mut(half);
    match half {
        0 => {}
        1..4096 => [(lower, left), (upper, right)].into_iter().for_each(|(entries, tree)| build(points, entries, tree)),
        _ => drop(rayon::join(|| build(points, lower, left), || build(points, upper, right))),
    }
}

impl Cloud {
    fn new(all: &Matrix, members: &[u32]) -> Self {
        let (width, count, mut points, mut tree) =
            (all.width(), members.len().div_ceil(LEAF), members.to_vec(), Vec::new());
        if width <= TREE_DIMENSIONS && count > 4 {
            let mut entries = Vec::from_iter(members.iter().map(|&point| (0.0, point)));
            tree.resize(2 * count.next_power_of_two() - 1, Bounds::default());
            build(all, &mut entries, &mut tree);
            points = entries.into_iter().map(|(_, point)| point).collect();
        }
        let mut leaves = vec![[0.0; LEAF]; count * width];
        for (at, &point) in points.iter().enumerate() {
            let axes = leaves[at / LEAF * width..].iter_mut();
            axes.zip(all.row(point as usize)).for_each(|(axis, &value)| axis[at % LEAF] = value);
        }
        Self { width, points, leaves, tree }
    }

    #[inline(always)]
    fn leaf(&self, leaf: usize) -> &[[f32; LEAF]] {
        &self.leaves[leaf * self.width..][..self.width]
    }

    /// Searches for the points at these places.
    #[inline(always)]
    fn search<S: Simd>(&self, simd: S, places: Range<usize>, query: Query) -> Found {
        let (mut found, mut lists) = (Found::default(), [(); TILE].map(|()| Nearest { query, ..Nearest::EMPTY }));
        let leaves = self.points.len().div_ceil(LEAF);
        let mut nearby = None;
        // A tile lies within one leaf.
        for first in places.clone().step_by(TILE) {
            let (own_leaf, count) = (first / LEAF, TILE.min(places.end - first));
            lists.iter_mut().zip(&self.points[first..]).for_each(|(list, &point)| list.start(point));
            if first % LEAF == 0 {
                nearby = query.reach.and_then(|reach| self.nearby(own_leaf, reach));
            }
            if self.tree.is_empty() {
                for leaf in 0..leaves {
                    let distances = self.distances::<TILE>(first, leaf);
                    for at in 0..count {
                        lists[at].offer(simd, &distances[at], &self.points[leaf * LEAF..]);
                    }
                }
            }
            for (place, list) in (first..).zip(&mut lists[..count]) {
                if let Some(nearby) = &nearby {
                    let mut marks = nearby.within(simd, self.leaf(own_leaf), place % LEAF, list.bound);
                    while marks != 0 {
                        let leaf = nearby.leaves[marks.trailing_zeros() as usize];
                        list.offer(simd, &self.distances::<1>(place, leaf)[0], &self.points[leaf * LEAF..]);
                        marks &= marks - 1;
                    }
                } else {
                    let mut walk = Walk::from(own_leaf);
                    while let Some(leaf) = walk.next(self, |node| self.least_key(place, node) < list.bound) {
                        list.offer(simd, &self.distances::<1>(place, leaf)[0], &self.points[leaf * LEAF..]);
                    }
                }
                found.counts.push((list.point, list.count as u32));
                found.neighbours.extend(list.keys.iter().map(|&key| key as u32));
            }
        }
        found
    }

    /// Returns `None` if there is no tree, or if too many leaves are within `reach` of this one.
    fn nearby(&self, leaf: usize, reach: f32) -> Option<Nearby> {
        let (own, mut walk) = (self.tree.get(2 * leaf)?, Walk::from(leaf));
        let is_near = |node: usize| {
            let Bounds { low, high, .. } = &self.tree[node];
            let gaps =
                (0..self.width).map(|axis| (low[axis] - own.high[axis]).max(own.low[axis] - high[axis]).max(0.0));
            gaps.fold(0.0, |distance, gap| distance + gap * gap) < reach
        };
        let sides = [[0.0; NEARBY]; TREE_DIMENSIONS];
        let mut nearby = Nearby { count: 0, leaves: [0; NEARBY], low: sides, high: sides };
        while let Some(other) = walk.next(self, is_near) {
            *nearby.leaves.get_mut(nearby.count)? = other;
            for axis in 0..self.width {
                let Bounds { low, high, .. } = &self.tree[2 * other];
                (nearby.low[axis][nearby.count], nearby.high[axis][nearby.count]) = (low[axis], high[axis]);
            }
            nearby.count += 1;
        }
        Some(nearby)
    }

    /// The squared distances from the `N` points at `place` on to those of a leaf.
    #[inline(always)]
    fn distances<const N: usize>(&self, place: usize, leaf: usize) -> [[f32; LEAF]; N] {
        let mut distances = [[0.0; LEAF]; N];
        for (own, others) in self.leaf(place / LEAF).iter().zip(self.leaf(leaf)) {
            for at in 0..N {
                let own = own[(place + at) % LEAF];
                for lane in 0..LEAF {
                    distances[at][lane] += (others[lane] - own) * (others[lane] - own);
                }
            }
        }
        distances
    }

    /// No point in the node has a lower key.
    #[inline(always)]
    fn least_key(&self, place: usize, node: usize) -> u64 {
        let (Bounds { low, high, least }, mut distance) = (&self.tree[node], 0.0f32);
        for ((axis, &low), &high) in self.leaf(place / LEAF).iter().zip(low).zip(high) {
            let own = axis[place % LEAF];
            let above = if own > low { own } else { low };
            let gap = (if above < high { above } else { high }) - own;
            distance += gap * gap;
        }
        key(distance, *least)
    }
}

/// Visits leaves in the order of `own_leaf ^ turn`, so that nearer subtrees are first.
struct Walk {
    own_leaf: usize,
    turn: usize,
}

impl Walk {
    fn from(own_leaf: usize) -> Self {
        Self { own_leaf, turn: 0 }
    }

    /// Returns the next leaf for which `is_near` holds, as it does for the nodes above that were not yet entered.
    #[inline(always)]
    fn next(&mut self, cloud: &Cloud, is_near: impl Fn(usize) -> bool) -> Option<usize> {
        while self.turn < cloud.tree.len().div_ceil(2) {
            let mut height = if self.turn == 0 { 0 } else { self.turn.trailing_zeros() };
            loop {
                let node = (self.own_leaf ^ self.turn) >> height;
                if (node << height) * LEAF >= cloud.points.len() || !is_near(((2 * node + 1) << height) - 1) {
                    break;
                }
                if height == 0 {
                    self.turn += 1;
                    return Some(node);
                }
                height -= 1;
            }
            self.turn += 1 << height;
        }
        None
    }
}

/// The leaves within a radius of one leaf, whose points then share one walk of the tree.
struct Nearby {
    count: usize,
    leaves: [usize; NEARBY],
    /// For each axis, the sides of their boxes.
    low: [[f32; NEARBY]; TREE_DIMENSIONS],
    high: [[f32; NEARBY]; TREE_DIMENSIONS],
}

impl Nearby {
    /// Returns a bit for each leaf that may hold a key below `bound`, for the point in this `lane` of `axes`.
    #[inline(always)]
    fn within<S: Simd>(&self, simd: S, axes: &[[f32; LEAF]], lane: usize, bound: u64) -> u64 {
        let (limit, mut marks) = (f32::from_bits((bound >> 32) as u32), 0);
        for at in (0..self.count).step_by(S::f32s::LEN) {
            let mut distances = S::f32s::splat(simd, 0.0);
            for ((axis, low), high) in axes.iter().zip(&self.low).zip(&self.high) {
                let own = S::f32s::splat(simd, axis[lane]);
                let low = S::f32s::from_slice(simd, &low[at..][..S::f32s::LEN]);
                let gap = own.max(low).min(S::f32s::from_slice(simd, &high[at..][..S::f32s::LEN])) - own;
                distances += gap * gap;
            }
            marks |= distances.simd_le(limit).to_bitmask() << at;
        }
        marks & u64::MAX.unbounded_shr((NEARBY - self.count) as u32)
    }
}

#[inline(always)]
fn key(distance: f32, point: u32) -> u64 {
    u64::from(distance.to_bits()) << 32 | u64::from(point)
}

/// One point's neighbours so far.
struct Nearest {
    query: Query,
    point: u32,
    count: usize,
    /// Ascending.
    keys: Vec<u64>,
    /// A candidate's key must be below this.
    bound: u64,
}

impl Nearest {
    const EMPTY: Self = Self {
        query: Query { most: 0, reach: None, finds_itself: false, only_counts: false },
        point: 0,
        count: 0,
        keys: Vec::new(),
        bound: 0,
    };

    fn start(&mut self, point: u32) {
        self.keys.clear();
        let widest = key(f32::INFINITY, u32::MAX);
        (self.point, self.count, self.bound) = (point, 0, self.query.reach.map_or(widest, |reach| key(reach, 0)));
    }

    /// `points` may end before the leaf does.
    #[inline(always)]
    fn offer<S: Simd>(&mut self, simd: S, distances: &[f32; LEAF], points: &[u32]) {
        let (limit, mut marks) = (S::f32s::splat(simd, f32::from_bits((self.bound >> 32) as u32)), 0);
        for at in (0..LEAF).step_by(S::f32s::LEN) {
            marks |= S::f32s::from_slice(simd, &distances[at..][..S::f32s::LEN]).simd_le(limit).to_bitmask() << at;
        }
        while let Some(&point) = points.get(marks.trailing_zeros() as usize).filter(|_| marks != 0) {
            let key = key(distances[marks.trailing_zeros() as usize % LEAF], point);
            if key < self.bound && (self.query.finds_itself || point != self.point) {
                self.add(key);
            }
            marks &= marks - 1;
        }
    }

    #[inline(always)]
    fn add(&mut self, key: u64) {
        self.count = self.query.most.min(self.count + 1);
        if !self.query.only_counts {
            self.keys.resize(self.count, 0);
            let mut at = self.count - 1;
            while at > 0 && key < self.keys[at - 1] {
                self.keys[at] = self.keys[at - 1];
                at -= 1;
            }
            self.keys[at] = key;
        }
        if self.count == self.query.most {
            self.bound = self.keys.last().copied().unwrap_or(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn the_tree_and_the_tiles_find_what_sorting_all_distances_does() {
        let mut random = Random::new(5);
        for (width, steps, reach) in [
            (1, 50, None),
            (3, 1, None),
            (3, 9, Some(5.0)),
            (2, 60, Some(9.0)),
            (3, 9, Some(500.0)),
            (8, 1000, None),
            (11, 3, Some(9.0)),
        ] {
            let points = Matrix::from_fn(3000, width, |_, _| random.below(steps) as f32).unwrap();
            let batch = Vec::from_iter((0..3000).map(|_| random.below(30).min(3) as u32));
            let (clouds, query) = (
                Csr::grouping(5, &batch).unwrap(),
                Query { most: 7, reach, finds_itself: width == 3, only_counts: false },
            );
            let expected = |point: u32| {
                let square = |(a, b): (&f32, &f32)| (a - b) * (a - b);
                let distance = |other: u32| {
                    points.row(point as usize).iter().zip(points.row(other as usize)).map(square).sum::<f32>()
                };
                let mut others = clouds.sources(batch[point as usize] as usize).to_vec();
                others.retain(|&other| {
                    (query.finds_itself || other != point) && reach.is_none_or(|reach| distance(other) < reach)
                });
                others.sort_by_cached_key(|&other| distance(other).to_bits());
                others.into_iter().take(7)
            };
            let [found, counted] = [false, true]
                .map(|only_counts| search(Level::new(), &points, &clouds, Query { only_counts, ..query }).unwrap());
            assert_eq!(found.iter().map(|own| own.counts.len()).sum::<usize>(), 3000);
            for (own, counted) in found.iter().zip(counted) {
                assert!(
                    own.neighbours.iter().copied().eq(own.counts.iter().flat_map(|&(point, _)| expected(point))),
                    "{width}"
                );
                assert_eq!(own.counts, counted.counts);
            }
        }
    }
}
