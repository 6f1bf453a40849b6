//! Nearest neighbours by brute force, with the distances to a run of points in vectors.

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::error::{Result, point_not_finite};
use crate::graph::Csr;
use crate::ir::{Edit, Search};
use crate::matrix::Matrix;
use crate::process::interrupt::{self, Flag};
use crate::process::threads;

const RUN: usize = 64;

/// Returns the source of each edge of `found`, with unused edges filled by self-loops. Writes each point's number of
/// real neighbours to `degrees`.
pub fn search(
    level: Level,
    search: &Search,
    points: &Matrix,
    clouds: &Csr,
    found: &Csr,
    degrees: &mut Matrix,
) -> Result<Vec<u32>> {
    let members = clouds.indices().as_slice();
    if members.iter().any(|&point| points.row(point as usize).iter().any(|value| !value.is_finite())) {
        return Err(point_not_finite());
    }
    let coordinate = |axis: usize, at: usize| members.get(at).map_or(0.0, |&point| points.row(point as usize)[axis]);
    let by_axis = Matrix::from_fn(points.width(), members.len() + RUN, coordinate)?;
    let interrupt = Flag::current();
    let neighbours = |(&point, &cloud): (&u32, &u32)| {
        if interrupt.is_raised() {
            return Vec::new();
        }
        let finder = NeighbourFinder { search, members, by_axis: &by_axis, point, own: points.row(point as usize) };
        dispatch!(level, _simd => finder.nearest(clouds.span(cloud as usize)))
    };
    let search_all = || members.par_iter().zip(clouds.targets().as_slice()).with_min_len(RUN).map(neighbours).collect();
    // A search is long even if the program's other steps are too small to enter the pool.
    let lists: Vec<_> =
        if members.len() < 2 * RUN { threads::parallel(search_all) } else { threads::join(search_all, || ()).0 };
    interrupt::check()?;

    let mut sources = found.targets().to_vec();
    for (&point, list) in members.iter().zip(lists) {
        let drops_loop = search.edit.is_some_and(Edit::removes_loops);
        let kept = list.into_iter().map(|(_, other)| other).filter(|&other| other != point || !drops_loop);
        let count = sources[found.span(point as usize)].iter_mut().zip(kept).map(|(slot, other)| *slot = other).count();
        degrees.row_mut(point as usize)[0] = (count + usize::from(search.edit.is_some_and(Edit::adds_loops))) as f32;
    }
    Ok(sources)
}

struct NeighbourFinder<'a> {
    search: &'a Search,
    members: &'a [u32],
    by_axis: &'a Matrix,
    point: u32,
    own: &'a [f32],
}

impl NeighbourFinder<'_> {
    /// `(squared distance, point)`, nearest first.
    #[inline(always)]
    fn nearest(&self, cloud: std::ops::Range<usize>) -> Vec<(f32, u32)> {
        let (most, reach) = (self.search.most, self.search.radius.map(|bits| f64::from_bits(bits).powi(2) as f32));
        let mut nearest: Vec<(f32, u32)> = Vec::with_capacity(most.min(cloud.len()) + 1);
        // The squared distance that a candidate must beat.
        let mut bound = reach;
        for first in cloud.clone().step_by(RUN) {
            let mut distances = [0.0f32; RUN];
            for (axis, own) in self.own.iter().enumerate() {
                for (distance, other) in distances.iter_mut().zip(&self.by_axis.row(axis)[first..][..RUN]) {
                    *distance += (other - own) * (other - own);
                }
            }
            if bound.is_some_and(|bound| !distances.iter().fold(false, |any, &distance| any | (distance < bound))) {
                continue;
            }
            for (&distance, &other) in distances.iter().zip(&self.members[first..cloud.end]) {
                if bound.is_none_or(|bound| distance < bound) && (self.search.finds_itself || other != self.point) {
                    nearest.insert(nearest.partition_point(|held| held.0 <= distance), (distance, other));
                    nearest.truncate(most);
                    bound = nearest.get(most - 1).map(|farthest| farthest.0).or(reach);
                }
            }
        }
        nearest
    }
}
