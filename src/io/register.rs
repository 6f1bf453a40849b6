//! Numbers the distinct ids of a column: nodes, classes or relations.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::text::{Id, Place};
use crate::error::{Result, error, setting};
use crate::graph::{Names, check_size};

/// An id, and where the file first has it.
#[derive(Clone)]
pub struct Entry {
    pub id: Id,
    pub place: Place,
}

#[derive(Default)]
pub struct Register {
    positions: HashMap<Id, u32>,
    /// In the order in which they first appear.
    pub entries: Vec<Entry>,
}

/// The numbers by which a model knows classes or relations.
pub struct Categories {
    /// For each entry of the register.
    pub numbers: Vec<u32>,
    /// `None` if the file gave the numbers themselves.
    pub names: Option<Names>,
}

/// Warns of the first two `names` that differ only in case, in Unicode form, or in characters that `counts` rejects.
/// They stay distinct. `kind` says what they are names of.
pub fn warn_of_lookalikes(names: &[String], kind: &str, counts: fn(&char) -> bool) {
    let folded = |name: &str| name.nfkc().filter(counts).flat_map(char::to_lowercase).collect::<String>();
    let mut seen = HashMap::new();
    if let Some((earlier, name)) = names.iter().find_map(|name| Some((seen.insert(folded(name), name)?, name))) {
        log::warn!("{earlier:?} and {name:?} look alike, and are two {kind}");
    }
}

impl Register {
    /// Returns the position of the cell's id among the entries, to which it is added if it is new.
    pub fn position(&mut self, cell: &str, place: Place) -> Result<u32> {
        let id = Id::of(cell)?;
        if let Some(position) = self.find(&id) {
            return Ok(position);
        }
        check_size(self.entries.len() + 1, 0)?;
        let position = self.entries.len() as u32;
        self.entries.push(Entry { id: id.clone(), place });
        self.positions.insert(id, position);
        Ok(position)
    }

    pub fn find(&self, id: &Id) -> Option<u32> {
        self.positions.get(id).copied()
    }

    pub fn has_names(&self) -> bool {
        self.entries.iter().any(|entry| entry.id.number().is_none())
    }

    /// Each entry's place among the `known` names. Without those it keeps its own number, or gets its rank by name.
    /// `kind` is `classes` or `relations`, for warnings.
    pub fn categories(&self, known: &[String], kind: &str) -> Result<Categories> {
        let own = |entry: &Entry| entry.id.number().filter(|&number| number < 1 << 24).map(|number| number as u32);
        if let (Some(numbers), []) = (self.entries.iter().map(own).collect(), known) {
            return Ok(Categories { numbers, names: None });
        }
        let mut names = known.to_vec();
        if names.is_empty() {
            names.extend(self.entries.iter().map(|entry| entry.id.to_string()));
            names.sort();
            // Other punctuation tells classes apart, as in `A+` and `A-`.
            warn_of_lookalikes(&names, kind, |letter| *letter != '.');
        }
        let positions: HashMap<_, _> = names.iter().zip(0..).collect();
        let number = |Entry { id, place }: &Entry| {
            let position = positions.get(&id.to_string()).copied();
            position.ok_or_else(|| error!(Input, "{place}: `{id}` is not among the {}", setting("relations")))
        };
        let numbers = self.entries.iter().map(number).collect::<Result<_>>()?;
        Ok(Categories { numbers, names: Some(names.into()) })
    }
}
