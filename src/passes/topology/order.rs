//! Maps between the order in which kernels store rows and the order in which the user gave them.

use std::sync::Arc;

use super::Topology;
use super::graphs::{NEW_LOOP, edited};
use crate::allocation::zeroed;
use crate::error::Result;
use crate::graph::Words;
use crate::ir::{Adjacency, Edit, Index, Rows};
use crate::matrix::Matrix;

impl Topology<'_> {
    /// Each stored row's place in the user's order, unless they are the same.
    pub fn given_order(&self, rows: &Rows) -> Result<Option<Words>> {
        match rows {
            Rows::Edges(graph @ Adjacency::Listed(_)) => drop(self.csr(graph)?),
            Rows::Edges(_) | Rows::Stacked(_) => {}
            Rows::Nodes => return Ok(self.graph.node_order().cloned()),
            _ => return Ok(None),
        }
        let or_same = |rows: &Rows, order: Option<Words>| match order {
            Some(order) => Ok(order),
            None => self.table(&Index::Same(rows.clone())),
        };
        self.cached(&self.orders, rows, || {
            let order = match rows {
                Rows::Edges(Adjacency::Given(name)) => {
                    return Ok(self.graph.edge_list(name)?.order.clone().map(Arc::new));
                }
                Rows::Edges(Adjacency::Edited(graph, edit)) => self.edited_order(graph, *edit)?,
                Rows::Edges(Adjacency::Complete(sets)) => {
                    let (sources, targets) = (self.given_order(&sets[0])?, self.given_order(&sets[1])?);
                    if sources.is_none() && targets.is_none() {
                        return Ok(None);
                    }
                    let (sources, targets) = (or_same(&sets[0], sources)?, or_same(&sets[1], targets)?);
                    let (mut order, count) = (zeroed(self.rows(rows)?)?, sources.len() as u32);
                    let pairs = targets.iter().flat_map(|target| sources.iter().map(move |own| target * count + own));
                    order.iter_mut().zip(pairs).for_each(|(place, given)| *place = given);
                    order
                }
                Rows::Stacked(sets) => {
                    let orders = sets.iter().map(|set| self.given_order(set)).collect::<Result<Vec<_>>>()?;
                    if orders.iter().all(Option::is_none) {
                        return Ok(None);
                    }
                    let mut order = Vec::new();
                    for (set, own) in sets.iter().zip(orders) {
                        let above = order.len() as u32;
                        order.extend(or_same(set, own)?.iter().map(|row| above + row));
                    }
                    order
                }
                _ => return Ok(None),
            };
            Ok(Some(Arc::new(order)))
        })
    }

    fn edited_order(&self, graph: &Adjacency, edit: Edit) -> Result<Vec<u32>> {
        let ((after, origins), before) = (edited(&*self.csr(graph)?, edit)?, self.given_order(&graph.edges())?);
        let (nodes, mut ranking) = (self.given_order(&graph.targets())?, Vec::from_iter(0..origins.len()));
        let given = |order: &Option<Words>, row: u32| order.as_ref().map_or(row, |order| order[row as usize]);
        ranking.sort_by_key(|&edge| match origins[edge] {
            NEW_LOOP => (true, given(&nodes, after.targets()[edge])),
            origin => (false, given(&before, origin)),
        });
        let mut order = zeroed(ranking.len())?;
        ranking.into_iter().zip(0..).for_each(|(edge, place)| order[edge] = place);
        Ok(order)
    }

    /// The inverse of [`Self::given_order`].
    pub(super) fn stored_order(&self, rows: &Rows) -> Result<Option<Vec<u32>>> {
        let Some(order) = self.given_order(rows)? else { return Ok(None) };
        let mut stored = zeroed(order.len())?;
        order.iter().zip(0..).for_each(|(&given, row)| stored[given as usize] = row);
        Ok(Some(stored))
    }

    /// Returns a value's rows, which are as kernels store them, in the user's order.
    pub fn in_given_order(&self, rows: &Rows, values: &Matrix) -> Result<Matrix> {
        self.stored_order(rows)?.map_or_else(|| values.rows_at(0..values.rows()), |stored| values.gather(&stored))
    }
}
