//! Features or labels: a row for each node, and perhaps its id.

use std::collections::HashSet;
use std::path::Path;

use super::edge_list::Register;
use super::kind::{Kind, unpacked};
use super::text::text_from;
use super::text::{Id, Numbers, Table};
use super::{Array, ReadOptions, matrix_market, npy, npz, read, scipy};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{MAX_COLUMNS, Names};
use crate::matrix::Matrix;

/// The empty one is pandas' index.
pub const ID_NAMES: [&str; 9] = ["id", "node", "nodeid", "nodename", "name", "index", "vertex", "vertexid", ""];
const LABEL_NAMES: [&str; 6] = ["label", "labels", "class", "y", "target", "category"];

pub struct NodeTable {
    /// Distinct, each with its line.
    pub ids: Option<Vec<(Id, usize)>>,
    pub values: Matrix,
    /// Of the columns of features, or of the classes.
    pub names: Option<Names>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Features,
    Labels,
}

impl NodeTable {
    pub fn load(path: &Path, content: Content, options: &ReadOptions) -> Result<Self> {
        if let Some(values) =
            (options.maps_features && content == Content::Features).then(|| npy::mapped(path)).flatten()
        {
            return Ok(Self { ids: None, values, names: None });
        }
        Self::parse(&read(path)?, content, options).in_file(path)
    }

    pub fn parse(bytes: &[u8], content: Content, options: &ReadOptions) -> Result<Self> {
        let bytes = unpacked(bytes.into())?;
        let values = match Kind::of(&bytes)? {
            Kind::Npy => Array::parse(&bytes)?.to_matrix(),
            Kind::Npz => {
                let arrays = npz::unpack(&bytes)?;
                ensure!(scipy::is_matrix(&arrays), "expected a .npy or SciPy's sparse .npz, found another .npz");
                scipy::parse(&arrays)?.to_matrix()
            }
            Kind::Safetensors => Err(error!(Input, "expected a .npy, a CSV or a sparse matrix, found safetensors")),
            Kind::Text => match text_from(&bytes) {
                text if matrix_market::is_one(&text) => matrix_market::parse(&text)?.to_matrix(),
                text => return Self::of_text(&text, content, options),
            },
        };
        Ok(Self { ids: None, values: values?, names: None })
    }

    fn of_text(text: &str, content: Content, options: &ReadOptions) -> Result<Self> {
        let is_id = |word: &String| ID_NAMES.contains(&word.as_str());
        let is_label = |word: &String| content == Content::Labels && LABEL_NAMES.contains(&word.as_str());
        let is_known =
            |words: &[String]| words.len() > 1 && is_id(&words[0]) || words.len() <= 2 && words.iter().any(is_label);
        let table = Table::new(text, options.features_header, is_known)?;
        ensure!(table.width <= MAX_COLUMNS, "expected at most 2^24 columns, found {}", table.width);
        let named = table.header.as_ref().and_then(|header| header.iter().position(is_id));
        let id_column = match (content, options.id_column) {
            (Content::Labels, _) => {
                ensure!(
                    table.width <= 2,
                    "expected a class on each line, with or without an id, found {} columns",
                    table.width
                );
                (table.width == 2).then(|| named.unwrap_or(0))
            }
            (_, Some(has_one)) => has_one.then_some(0),
            _ => named.map_or_else(|| unnamed_id_column(&table), |column| Ok(Some(column)))?,
        };

        let (mut nodes, mut classes, mut numbers) =
            (Register::default(), Register::default(), Numbers::new(table.separator, options));
        let (mut values, mut rows) = (Vec::new(), 0);
        table.for_each_row(|row| {
            if rows == 0 && id_column.is_none() && table.header.is_none() && options.features_header.is_none() {
                // pandas writes such a header, and every node would get the row before its own.
                let counts = (0..table.width).all(|column| row.cell(column) == column.to_string());
                ensure!(
                    !counts || content == Content::Labels || table.width == 1 && !table.body.contains('.'),
                    "it numbers the columns, so it may be a header; say which with `--features-header yes` or `no`"
                );
            }
            if let Some(column) = id_column {
                let position = nodes.number(&row, column)? as usize;
                let (id, line) = &nodes.ids[position];
                ensure!(position == rows, "the id `{id}` is on line {line} too");
            }
            for column in (0..table.width).filter(|&column| Some(column) != id_column) {
                values.push(match (content, row.cell(column)) {
                    (Content::Features, cell) => {
                        numbers.read(row.line, cell).at(format_args!("column {}", column + 1))?
                    }
                    (_, "" | "-1" | "-1.0") => -1.0,
                    _ => classes.number(&row, column)? as f32,
                });
            }
            rows += 1;
            Ok(())
        })?;
        numbers.finish()?;
        if nodes.ids.iter().any(|(id, _)| matches!(id, Id::Name(_))) {
            table.refuse_comments_like_rows()?;
        }
        let own = |header: &Vec<String>| {
            (0..table.width).filter(|&at| Some(at) != id_column).map(|at| header[at].clone()).collect()
        };
        let mut names = table.header.as_ref().map(own);
        if content == Content::Labels {
            let numbers;
            (numbers, names) = classes.as_categories("classes", &[])?;
            values.iter_mut().filter(|class| **class >= 0.0).for_each(|class| *class = numbers[*class as usize] as f32);
        }
        let width = table.width - usize::from(id_column.is_some());
        ensure!(width > 0, "expected a column beside the ids, found none");
        let values = Matrix::from_fn(rows, width, |row, column| values[row * width + column])?;
        Ok(Self { ids: id_column.map(|_| nodes.ids), values, names })
    }
}

/// Names can only be ids. Whole numbers that all differ can be either.
fn unnamed_id_column(table: &Table) -> Result<Option<usize>> {
    let (mut rows, mut names, mut wholes) = (0, 0, HashSet::new());
    table.for_each_row(|row| {
        match Id::of(row.cell(0)) {
            Ok(Id::Number(number)) => drop(wholes.insert(number)),
            Ok(Id::Name(name)) => names += usize::from(!Numbers::is_one(&name)),
            Err(_) => {}
        }
        rows += 1;
        Ok(())
    })?;
    ensure!(
        wholes.len() < rows || rows < 3 || table.width < 2,
        "the first column holds whole numbers that all differ, which may be ids or a feature; \
         say which with `--id-column yes` or `--id-column no`"
    );
    Ok((2 * names > rows).then_some(0))
}
