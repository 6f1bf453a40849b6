//! Features or labels: a row for each node, and perhaps its id.

mod ambiguity;
mod columns;
mod labels;
mod selection;

pub use columns::is_id_word;
pub use selection::select;

use columns::{Layout, is_header};
use labels::LabelCells;

use super::kind::{Kind, unpacked};
use super::register::{Entry, Register};
use super::text::{Id, Numbers, RowKind, Separator, Table, is_number, text_from};
use super::{Array, ReadOptions, foreign, matrix_market, npz, parquet, scipy};
use crate::error::{Place as _, Result, ensure, error};
use crate::graph::{MAX_COLUMNS, Names};
use crate::matrix::Matrix;
use crate::rounding::check_column;

pub struct NodeTable {
    /// Distinct. Without them, rows go by position.
    pub ids: Option<Vec<Entry>>,
    /// The header's word for the column of ids.
    pub id_word: Option<String>,
    /// NaN is a label that is not known.
    pub values: Matrix,
    /// Of the columns of features, or of the classes.
    pub names: Option<Names>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Features,
    Labels,
}

/// How many rows a table without ids can have.
#[derive(Clone, Copy)]
pub enum RowCount {
    /// An edge list does not show isolated nodes.
    AtLeast(usize),
    Exactly(usize),
    /// The labels of a batch.
    NodesOrGraphs(usize, usize),
}

impl RowCount {
    fn allows(self, rows: usize) -> bool {
        match self {
            Self::AtLeast(least) => rows >= least,
            Self::Exactly(nodes) => rows == nodes,
            Self::NodesOrGraphs(nodes, graphs) => rows == nodes || rows == graphs,
        }
    }
}

/// What to read from a table, and what the graph already shows, which decides between readings.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub content: Content,
    pub options: &'a ReadOptions,
    /// Whether the same table holds the features and the labels.
    pub holds_both: bool,
    pub rows: RowCount,
    pub has_node: &'a dyn Fn(&Id) -> bool,
}

impl NodeTable {
    pub fn by_position(values: Matrix) -> Self {
        Self { ids: None, id_word: None, values, names: None }
    }

    pub fn parse(bytes: &[u8], request: Request) -> Result<Self> {
        let bytes = unpacked(bytes.into())?;
        let values = match Kind::of(&bytes)? {
            Kind::Npy => Array::parse(&bytes)?.to_matrix(),
            Kind::Npz => {
                let arrays = npz::unpack(&bytes)?;
                ensure!(scipy::is_matrix(&arrays), "expected a .npy or SciPy's sparse .npz, found another .npz");
                scipy::parse(&arrays)?.to_matrix()
            }
            Kind::Safetensors => Err(error!(Input, "expected a .npy, a table or a sparse matrix, found safetensors")),
            Kind::Parquet => return Self::of_table(&parquet::table(bytes.into_owned())?, request),
            Kind::Text => match text_from(&bytes) {
                text if matrix_market::is_one(&text) => matrix_market::parse(&text)?.to_matrix(),
                text => return Self::of_text(&text, request),
            },
        }?;
        let Some(chosen) = columns::of_matrix(values.width(), request)? else { return Ok(Self::by_position(values)) };
        Matrix::from_fn(values.rows(), chosen.len(), |row, own| values.row(row)[chosen[own]]).map(Self::by_position)
    }

    fn of_text(text: &str, request: Request) -> Result<Self> {
        foreign::refuse_text(text)?;
        let (has_header, is_known) = (request.options.features_header, |header: &_| is_header(header, request));
        let mut table = Table::new(text, has_header, is_known)?;
        if request.content == Content::Labels && ambiguity::has_spaces_within_labels(&table, request) {
            table = Table::with_separator(text, Separator::None, has_header, is_known)?;
        }
        if has_header.is_none() && table.header.is_none() && ambiguity::is_first_row_a_header(&table, request)? {
            table = Table::with_separator(text, table.separator, Some(true), is_known)?;
        }
        Self::of_table(&table, request)
    }

    pub fn of_table(table: &Table, request: Request) -> Result<Self> {
        ensure!(table.width <= MAX_COLUMNS, "expected at most 2^24 columns, found {}", table.width);
        let layout = Layout::of(table, request)?;
        Self::of_columns(table, &layout, request)
    }

    /// The given columns of a table whose first column holds ids.
    pub fn of_attributes(table: &Table, values: Vec<usize>, request: Request) -> Result<Self> {
        Self::of_columns(table, &Layout { ids: Some(0), values }, request)
    }

    fn of_columns(table: &Table, layout: &Layout, request: Request) -> Result<Self> {
        // Without ids, a row that is passed over would give each later node the values of the next.
        let limit = if layout.ids.is_none() { ambiguity::rows_with_blank_lines(table, request)? } else { None };
        let is_row = |kind| match kind {
            RowKind::Filled => true,
            RowKind::Empty => layout.ids.is_none(),
            RowKind::Blank => limit.is_some(),
        };
        let (mut nodes, mut labels) = (Register::default(), LabelCells::default());
        let (mut numbers, mut features) = (Numbers::new(table.separator, request.options), Vec::new());
        let (mut rows, mut count) = (table.rows(), 0);
        while Some(count) != limit
            && let Some(row) = rows.next_any()?
        {
            if !is_row(row.kind) {
                continue;
            }
            if let Some(column) = layout.ids {
                let position = nodes.position(row.cell(column), row.place).at(row.place)? as usize;
                let Entry { id, place } = &nodes.entries[position];
                ensure!(
                    position == count,
                    "{}: the id `{id}` is on {place} too{}",
                    row.place,
                    columns::advice_on_repeated_id(table, column, request)
                );
            }
            for &column in &layout.values {
                let cell = row.cell(column);
                match request.content {
                    Content::Labels => labels.push(cell, row.place),
                    Content::Features => features.push(numbers.read(row.place, cell).or_else(|cause| {
                        Err(columns::with_advice(cause, cell, table, request))
                            .at(table.column_label(column))
                            .at(row.place)
                    })?),
                }
            }
            count += 1;
        }
        let (values, names) = match request.content {
            Content::Labels => labels.finish(numbers)?,
            Content::Features => {
                numbers.finish()?;
                let width = layout.values.len();
                ambiguity::check_last_row(&nodes.entries, &features, width, request)?;
                for (own, &column) in layout.values.iter().enumerate() {
                    check_column(count, |row| features[row * width + own]).at(table.column_label(column))?;
                }
                let header = table.header.as_ref().or(table.comment.as_ref());
                let values = Matrix::from_fn(count, width, |row, own| features[row * width + own] as f32)?;
                (values, header.and_then(|header| header.names_of(&layout.values)))
            }
        };
        let has_names = nodes.has_names() || request.content == Content::Labels && names.is_some();
        if has_names || layout.ids.is_none() {
            table.refuse_comments_like_rows(|cells| {
                has_names || cells.iter().all(|cell| is_number(cell.trim_start_matches(['#', '%'])))
            })?;
        }
        let id_word = table.header.as_ref().zip(layout.ids).map(|(header, column)| header.words[column].clone());
        Ok(Self { ids: layout.ids.map(|_| nodes.entries), id_word, values, names })
    }
}
