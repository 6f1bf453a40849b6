//! Searches between two sets of points, and farthest-point sampling. Distances are in `f32`, as PyG's are.

use super::Numbers;
use crate::allocation::zeroed;
use crate::error::{Result, ensure, point_not_finite};
use crate::graph::{Csr, MAX_NODES};
use crate::process::interrupt;
use crate::process::loops::map_ranges;

/// The centres that one thread searches around at a time.
const CENTRES_PER_TASK: usize = 64;

pub struct Points {
    /// The points of each cloud.
    clouds: Csr,
    cloud_of: Vec<u32>,
    /// For each dimension, the coordinates in the order of `clouds`.
    sorted: Vec<Vec<f32>>,
    given: Vec<Numbers>,
}

impl Points {
    pub fn new(coordinates: &[Numbers], cloud: &[f64]) -> Result<Self> {
        if coordinates.iter().any(|own| own.iter().any(|value| !value.is_finite())) {
            return Err(point_not_finite());
        }
        let is_number = |own: &f64| own.fract() == 0.0 && (0.0..MAX_NODES as f64).contains(own);
        ensure!(cloud.iter().all(is_number), "expected the number of each point's cloud, from 0 up");
        let cloud_of = Vec::from_iter(cloud.iter().map(|&own| own as u32));
        let clouds = Csr::grouping(cloud_of.iter().max().map_or(0, |&last| last as usize + 1), &cloud_of)?;
        let sorted = |own: &Numbers| clouds.indices().iter().map(|&point| own[point as usize] as f32).collect();
        Ok(Self { sorted: coordinates.iter().map(sorted).collect(), given: coordinates.to_vec(), clouds, cloud_of })
    }

    fn members(&self, cloud: usize) -> &[u32] {
        if cloud < self.clouds.rows() { self.clouds.sources(cloud) } else { &[] }
    }

    /// Sets `squares` to the squared distance of each point of a cloud from `point`, which is one of `others`.
    fn measure(&self, cloud: usize, others: &Self, point: usize, squares: &mut Vec<f32>) {
        squares.clear();
        squares.resize(self.members(cloud).len(), 0.0);
        for (own, other) in self.sorted.iter().zip(&others.given).filter(|_| cloud < self.clouds.rows()) {
            let (own, centre) = (&own[self.clouds.span(cloud)], other[point] as f32);
            squares.iter_mut().zip(own).for_each(|(square, at)| *square += (at - centre) * (at - centre));
        }
    }
}

/// As [`Neighbours`](super::Neighbours) says.
pub fn neighbours(points: &Points, centres: &Points, most: usize, radius: Option<f64>) -> Result<Vec<f64>> {
    let (reach, flag) = (radius.map_or(f32::INFINITY, |own| (own * own) as f32), interrupt::Flag::current());
    let parts = map_ranges(centres.cloud_of.len(), CENTRES_PER_TASK, |range| {
        let (mut found, mut squares, mut near) = (Vec::new(), Vec::new(), Vec::<(u32, u32)>::new());
        for centre in range.filter(|_| !flag.is_raised()) {
            let cloud = centres.cloud_of[centre] as usize;
            points.measure(cloud, centres, centre, &mut squares);
            near.clear();
            // The bits of a positive float are ordered as it is.
            let candidates = squares.iter().zip(points.members(cloud)).filter(|(square, _)| **square < reach);
            near.extend(candidates.map(|(square, &point)| (square.to_bits(), point)));
            if near.len() > most {
                near.select_nth_unstable(most);
                near.truncate(most);
            }
            near.sort_unstable();
            found.extend(near.iter().map(|own| f64::from(own.1)).chain(std::iter::repeat(-1.0)).take(most));
        }
        found
    });
    interrupt::check().map(|()| parts.concat())
}

/// As [`Farthest`](super::Farthest) says.
pub fn farthest(points: &Points, counts: &[u32]) -> Result<Vec<f64>> {
    for (cloud, &count) in counts.iter().enumerate() {
        let size = points.members(cloud).len();
        ensure!(count as usize <= size, "cloud {cloud}: expected at most its {size} points as a sample, found {count}");
    }
    let flag = interrupt::Flag::current();
    let sample = |cloud: usize| {
        let (members, mut squares, mut next) = (points.members(cloud), Vec::new(), 0);
        let (mut least, mut chosen) = (vec![f32::INFINITY; members.len()], zeroed(counts[cloud] as usize)?);
        for place in chosen.iter_mut().filter(|_| !flag.is_raised()) {
            *place = f64::from(members[next]);
            points.measure(cloud, points, members[next] as usize, &mut squares);
            least.iter_mut().zip(&squares).for_each(|(least, square)| *least = least.min(*square));
            let largest = least.iter().copied().fold(0.0, f32::max);
            next = least.iter().position(|&own| own == largest).unwrap_or(0);
        }
        Ok(chosen)
    };
    let parts = map_ranges(counts.len(), 1, |range| range.map(sample).collect::<Result<Vec<_>>>());
    interrupt::check()?;
    Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.concat().concat())
}
