//! Which shard holds each row. Nodes are given out, and every other kind of row follows them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::Result;
use crate::graph::{Graph, Picks, ends_of};
use crate::ir::{Index, Rows};
use crate::passes::Topology;

/// For each node type, each shard's nodes. Those with no edge to another shard come first.
#[derive(Clone)]
pub struct Grouping(BTreeMap<String, Vec<Picks>>);

impl Grouping {
    /// `owners` has a shard for each node, type after type.
    pub fn new(graph: &Graph, owners: &[u32], shards: usize) -> Self {
        let (mut firsts, mut is_on_border) = (BTreeMap::new(), vec![false; owners.len()]);
        graph.node_sets().fold(0, |first, (name, count)| {
            firsts.insert(name, first);
            first + count
        });
        for (name, list) in graph.edge_lists() {
            let (sources, targets) = ends_of(name).unwrap_or_default();
            let (first_source, first_target) = (firsts[sources], firsts[targets]);
            for row in 0..list.csr.rows() {
                let (target, sources) = (first_target + row, list.csr.sources(row).iter());
                for source in sources.map(|&source| first_source + source as usize) {
                    if owners[source] != owners[target] {
                        (is_on_border[source], is_on_border[target]) = (true, true);
                    }
                }
            }
        }
        let lists = |(name, count): (&str, usize)| {
            let (first, mut lists) = (firsts[name], vec![Vec::new(); shards]);
            for side in [false, true] {
                let nodes = (0..count).filter(|node| is_on_border[first + node] == side);
                nodes.for_each(|node| lists[owners[first + node] as usize].push(node as u32));
            }
            (name.to_owned(), lists.into_iter().map(Picks::in_order).collect())
        };
        Self(graph.node_sets().map(lists).collect())
    }

    pub fn one_shard(graph: &Graph) -> Self {
        Self(graph.node_sets().map(|(name, count)| (name.to_owned(), vec![Picks::Run(0..count)])).collect())
    }
}

#[derive(Clone, Copy, Default)]
pub struct Location {
    pub shard: u32,
    pub place: u32,
}

pub struct Distribution {
    /// Each shard's rows, in the order in which it stores them.
    pub lists: Vec<Picks>,
    locations: OnceCell<Vec<Location>>,
}

impl Distribution {
    fn new(lists: impl IntoIterator<Item = Picks>) -> Rc<Self> {
        Rc::new(Self { lists: lists.into_iter().collect(), locations: OnceCell::new() })
    }

    pub fn locations(&self) -> &[Location] {
        self.locations.get_or_init(|| {
            let mut locations = vec![Location::default(); self.lists.iter().map(Picks::len).sum()];
            for (list, shard) in self.lists.iter().zip(0..) {
                list.iter().zip(0..).for_each(|(row, place)| locations[row] = Location { shard, place });
            }
            locations
        })
    }

    /// Gives each entry of a table to the shard of the row that it names.
    fn following(&self, table: &[u32]) -> Vec<Vec<u32>> {
        let (locations, mut lists) = (self.locations(), vec![Vec::new(); self.lists.len()]);
        table.iter().zip(0..).for_each(|(&row, entry)| lists[locations[row as usize].shard as usize].push(entry));
        lists
    }
}

pub struct Distributions<'a> {
    topology: &'a Topology<'a>,
    groupings: &'a [Grouping],
    /// What [`Rows::Chosen`] are chosen from.
    chosen: Option<&'a Rows>,
    known: BTreeMap<(usize, Rows), Option<Rc<Distribution>>>,
}

impl<'a> Distributions<'a> {
    pub fn new(topology: &'a Topology<'a>, groupings: &'a [Grouping], chosen: Option<&'a Rows>) -> Self {
        Self { topology, groupings, chosen, known: BTreeMap::new() }
    }

    /// None if the rows belong to no node, as weights and a batch's graphs do.
    pub fn of(&mut self, grouping: usize, rows: &Rows) -> Result<Option<Rc<Distribution>>> {
        let key = (grouping, rows.clone());
        if !self.known.contains_key(&key) {
            let distribution = self.make(grouping, rows)?;
            self.known.insert(key.clone(), distribution);
        }
        Ok(self.known[&key].clone())
    }

    fn make(&mut self, grouping: usize, rows: &Rows) -> Result<Option<Rc<Distribution>>> {
        Ok(match (rows, self.chosen) {
            (Rows::Nodes | Rows::Typed(_), _) => {
                rows.node_type().and_then(|name| self.groupings[grouping].0.get(name)).cloned().map(Distribution::new)
            }
            (Rows::Stacked(sets), _) => self.stacked(grouping, sets)?,
            (Rows::Edges(graph), _) if graph.search().is_none() => {
                let csr = self.topology.csr(graph)?;
                match self.of(grouping, &graph.targets())? {
                    Some(targets) => Some(Distribution::new(targets.lists.iter().map(|list| list.edges_in(&csr)))),
                    None => self.of(grouping, &graph.sources())?.map(|sources| {
                        // In the order of the sources, so that a sum over all rows meets them as they are stored.
                        let (locations, mut lists) = (sources.locations(), sources.following(csr.indices()));
                        let place = |edge: usize| (csr.targets()[edge], locations[csr.indices()[edge] as usize].place);
                        lists.iter_mut().for_each(|list| list.sort_by_key(|&edge| place(edge as usize)));
                        Distribution::new(lists.into_iter().map(Picks::in_order))
                    }),
                }
            }
            (Rows::Chosen, Some(among)) => {
                let table = self.topology.table(&Index::Chosen(among.clone()))?;
                let lists = self.of(grouping, among)?.map(|among| among.following(&table));
                lists.map(|lists| Distribution::new(lists.into_iter().map(Picks::in_order)))
            }
            _ => None,
        })
    }

    fn stacked(&mut self, grouping: usize, sets: &[Rows]) -> Result<Option<Rc<Distribution>>> {
        let (mut lists, mut above) = (Vec::<Vec<u32>>::new(), 0);
        for set in sets {
            let Some(distribution) = self.of(grouping, set)? else { return Ok(None) };
            lists.resize(distribution.lists.len(), Vec::new());
            for (list, own) in lists.iter_mut().zip(&distribution.lists) {
                list.extend(own.iter().map(|row| (above + row) as u32));
            }
            above += self.topology.rows(set)?;
        }
        Ok(Some(Distribution::new(lists.into_iter().map(Picks::in_order))))
    }
}

/// What the shards read through one table.
pub struct Halo {
    /// For each shard, the rows of others that it reads, by their shards and then ascending.
    pub remote: Vec<Picks>,
    /// For each shard that was asked for, its entries as places among its own rows and then those.
    pub tables: Vec<Vec<u32>>,
}

impl Halo {
    pub fn new(table: &[u32], entries: &Distribution, rows: &Distribution, is_built: impl Fn(usize) -> bool) -> Self {
        let locations = rows.locations();
        let (mut marks, mut halo) = (vec![u32::MAX; locations.len()], Self { remote: Vec::new(), tables: Vec::new() });
        for (shard, list) in entries.lists.iter().enumerate() {
            let (mut remote, is_own) = (Vec::new(), |row: u32| locations[row as usize].shard as usize == shard);
            for row in list.iter().map(|entry| table[entry]).filter(|&row| !is_own(row)) {
                if std::mem::replace(&mut marks[row as usize], 0) == u32::MAX {
                    remote.push(row);
                }
            }
            remote.sort_unstable_by_key(|&row| (locations[row as usize].shard, row));
            remote.iter().zip(rows.lists[shard].len() as u32..).for_each(|(&row, place)| marks[row as usize] = place);
            let place = |row: u32| if is_own(row) { locations[row as usize].place } else { marks[row as usize] };
            halo.tables.push(if is_built(shard) {
                list.iter().map(|entry| place(table[entry])).collect()
            } else {
                vec![]
            });
            remote.iter().for_each(|&row| marks[row as usize] = u32::MAX);
            halo.remote.push(Picks::in_order(remote));
        }
        halo
    }
}
