//! The split that a graph brings, under whichever names it has.

use crate::error::{Place, Result, ensure, error};
use crate::graph::split_names::{SplitName, is_whole_split};
use crate::graph::{Graph, Split, split_type, with_type};
use crate::matrix::Matrix;

/// The rows of one part.
pub struct Mask {
    /// The field that it came from.
    pub name: String,
    pub flags: Vec<bool>,
}

/// For each [`Split`], its mask if the graph has one.
pub type Masks = [Option<Mask>; 3];

impl Mask {
    /// Reads 0 and 1. A matrix of several columns holds several splits, of which `column` chooses one.
    pub fn of(name: &str, values: &Matrix, column: Option<usize>) -> Result<Self> {
        let width = values.width();
        let column = match column {
            _ if width == 1 => 0,
            Some(column) if column < width => column,
            Some(column) => return Err(error!(Input, "{name}: it has {width} columns, so no split column {column}")),
            None => {
                return Err(error!(
                    Input,
                    "{name}: it has {width} columns, one for each split; choose one, from 0, as the split column"
                ));
            }
        };
        let flag = |row: usize| {
            let value = values.row(row)[column];
            ensure!(value == 0.0 || value == 1.0, "row {row}: expected true or false, found {value}");
            Ok(value == 1.0)
        };
        Ok(Self { name: name.to_owned(), flags: (0..values.rows()).map(flag).collect::<Result<_>>().at(name)? })
    }
}

impl Graph {
    /// The masks of a node type, or those without a type. A split that is there but cannot be used is an error.
    pub(crate) fn masks(&self, node_type: &str, column: Option<usize>) -> Result<Masks> {
        let mut masks = Masks::default();
        for split in Split::ALL {
            let own = self.mask_of(split, node_type, column)?;
            masks[split as usize] =
                if own.is_none() && !node_type.is_empty() { self.mask_of(split, "", column)? } else { own };
        }
        let mut names = self.fields().map(|(name, _)| name).chain(self.unusable_fields().map(|(name, _)| name));
        let whole = names.find(|name| is_whole_split(name) && ["", node_type].contains(&split_type(name).1));
        if let Some(name) = whole.filter(|_| masks.iter().all(Option::is_none)) {
            return Err(error!(
                Input,
                "{name}: it does not say which rows are in which part; give `train_mask`, `val_mask` and `test_mask`, \
                 or remove it for a random split"
            ));
        }
        Ok(masks)
    }

    fn mask_of(&self, split: Split, node_type: &str, column: Option<usize>) -> Result<Option<Mask>> {
        let usual_name = with_type(&split.mask_name(), node_type);
        let is_it = |name: &str| {
            split_type(name).1 == node_type
                && SplitName::parse(name).is_some_and(|own| own.split == split && !own.is_bare)
        };
        let set = self.mask(split).filter(|_| node_type.is_empty());
        // A mask that was set after loading replaces what the file had.
        if let Some((_, why)) = self.unusable_fields().find(|(name, _)| is_it(name)).filter(|_| set.is_none()) {
            return Err(why.clone());
        }
        let mut found = set.map(|flags| Mask { name: usual_name.clone(), flags: flags.to_vec() });
        for (name, field) in self.fields().filter(|(name, _)| is_it(name) && !(set.is_some() && *name == usual_name)) {
            let mut mask = Mask::of(name, &field.values, column)?;
            // A saved part also holds copies of other parts' nodes, which count there.
            if let Some(local) = &self.saved_part {
                mask.flags.iter_mut().skip(local.own).for_each(|flag| *flag = false);
            }
            match &found {
                Some(first) => {
                    ensure!(first.flags == mask.flags, "`{}` and `{name}` select different rows; keep one", first.name);
                }
                None => found = Some(mask),
            }
        }
        Ok(found)
    }
}
