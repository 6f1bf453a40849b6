//! What a graph's labels mean for an output: classes or numbers, which of them are unknown, and the loss that suits them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Loss;
use crate::communicator::Peers;
use crate::error::{Result, ensure, error, setting};
use crate::graph::{Graph, with_type};
use crate::ir::Rows;
use crate::matrix::Matrix;

/// What marks a label as unknown beside NaN: the usual -1, and torch's `ignore_index`.
const UNKNOWN_MARKS: [f32; 2] = [-1.0, -100.0];

/// Labels as a graph holds them.
pub struct Labels {
    /// The field, for errors.
    pub name: String,
    /// NaN is unknown.
    pub values: Arc<Matrix>,
    /// Whether they were given as classes, and so are never taken for numbers to predict unless the loss says so.
    pub are_classes: bool,
}

enum Form {
    /// A negative class is unknown.
    Classes(Vec<i64>),
    /// NaN is unknown.
    Values(Arc<Matrix>),
}

/// What each row of an output should be.
pub struct Targets {
    form: Form,
    /// The field that the labels came from.
    pub name: String,
    width: usize,
    pub loss: Loss,
    /// Whether labels of -1 and +1 became the classes 0 and 1.
    pub were_signs: bool,
}

/// A graph, with the ranks that hold its other parts if it is a saved part.
#[derive(Clone, Copy)]
pub struct SharedGraph<'a> {
    pub graph: &'a Graph,
    pub peers: Peers<'a>,
}

impl SharedGraph<'_> {
    /// Returns the sum of `count` over all parts.
    pub fn total(self, count: usize) -> Result<usize> {
        self.graph.sum_over_parts(self.peers, count)
    }

    fn anywhere(self, holds: bool) -> Result<bool> {
        self.total(holds.into()).map(|count| count > 0)
    }
}

impl Labels {
    /// The graph's `y` for an output with `count` such rows.
    pub fn of(graph: &Graph, rows: &Rows, count: usize) -> Result<Self> {
        let typed_name = with_type("y", rows.node_type().unwrap_or_default());
        let typed = match (rows, graph.why_unusable(&typed_name)) {
            (Rows::Typed(_), Some(why)) => return Err(why),
            (Rows::Typed(_), None) => graph.stored_field(&typed_name).ok(),
            _ => None,
        };
        let mut labels = match (typed, graph.label_values()?) {
            (Some(field), _) => Self { name: typed_name, values: field.values.clone(), are_classes: false },
            (None, Some(values)) => Self { name: "y".to_owned(), values, are_classes: graph.labels().is_some() },
            (None, None) => {
                let absent = || {
                    let advice = match rows {
                        Rows::Edges(_) => "give `edge_label`, with a row for each edge".to_owned(),
                        _ => format!("give {}, or learn its edges with {}", setting("labels"), setting("links")),
                    };
                    error!(Input, "the graph has no `{typed_name}` to learn; {advice}")
                };
                return Err(graph.why_unusable("y").unwrap_or_else(absent));
            }
        };
        if graph.vocabulary.classes.contains_key(&labels.name) {
            (labels.values, labels.are_classes) = (labels.mapped(|y| if y < 0.0 { f32::NAN } else { y })?, true);
        }
        let (name, found) = (&labels.name, labels.values.rows());
        ensure!(found == count, "{name}: the output has {}, so expected {count} rows, found {found}", rows.each());
        Ok(labels)
    }

    fn first_row_with(&self, is_it: impl Fn(f32) -> bool) -> Option<usize> {
        (0..self.values.rows()).find(|&row| self.values.row(row).iter().any(|&y| !y.is_nan() && is_it(y)))
    }

    /// Whether any known label of the whole graph passes the test.
    fn any(&self, graph: SharedGraph, is_it: impl Fn(f32) -> bool) -> Result<bool> {
        graph.anywhere(self.first_row_with(is_it).is_some())
    }

    /// Whether the known labels of the whole graph take just these values.
    fn are_exactly(&self, graph: SharedGraph, values: &[f32]) -> Result<bool> {
        for &value in values {
            if !self.any(graph, |y| y == value)? {
                return Ok(false);
            }
        }
        self.any(graph, |y| !values.contains(&y)).map(|has_others| !has_others)
    }

    fn mapped(&self, map: impl Fn(f32) -> f32) -> Result<Arc<Matrix>> {
        let values = &self.values;
        Matrix::from_fn(values.rows(), values.width(), |row, column| map(values.row(row)[column])).map(Arc::new)
    }

    /// Reads one column of whole numbers as the classes of an output that is `width` wide.
    fn classes(&self, graph: SharedGraph, width: usize) -> Result<Vec<i64>> {
        let name = &self.name;
        let hint = if width == 1 { "; to learn it as a number, choose the loss `mse`" } else { "" };
        ensure!(
            width != 3 || !self.are_exactly(graph, &[-1.0, 0.0, 1.0])?,
            "{name}: it holds -1, 0 and 1 for an output of three classes, so -1 may be a class or mean unknown; \
             add 1 to the labels, or mark unknown ones with -100 or NaN"
        );
        let class = |row| Some(self.values.row(row)[0]).filter(|y| !y.is_nan()).map_or(-1, |y| y as i64);
        let classes: Vec<_> = (0..self.values.rows()).map(class).collect();
        let negatives = BTreeSet::from_iter((0..classes.len()).filter_map(|row| {
            let y = self.values.row(row)[0];
            (y < 0.0).then_some(y as i64)
        }));
        if let [first, .., last] = Vec::from_iter(negatives)[..] {
            let are_marks = self.first_row_with(|y| y < 0.0 && !UNKNOWN_MARKS.contains(&y)).is_none();
            ensure!(
                are_marks,
                "{name}: a negative class means unknown, but it holds both {first} and {last}; number classes from 0{hint}"
            );
        }
        match classes.iter().position(|&class| class >= width.max(2) as i64) {
            Some(row) => Err(error!(
                Input,
                "{name}: row {}: the output is {width} wide, which has no class {}{hint}",
                given_row(graph.graph, row),
                classes[row]
            )),
            None => Ok(classes),
        }
    }

    /// Reads a value for each column of the output, and chooses the loss unless one is given.
    fn values(&self, graph: SharedGraph, width: usize, loss: Option<Loss>) -> Result<(Arc<Matrix>, Loss)> {
        let (name, found) = (&self.name, self.values.width());
        ensure!(found == width, "{name}: expected the output's {width} columns, found {found}");
        let loss = match loss {
            Some(loss) => loss,
            None if self.any(graph, |y| y != 0.0 && y != 1.0 && !UNKNOWN_MARKS.contains(&y))? => Loss::MeanSquaredError,
            None if width == 1 && self.are_exactly(graph, &[-1.0, 0.0, 1.0])? => {
                return Err(error!(
                    Input,
                    "{name}: it holds -1, 0 and 1, so -1 may be a number or mean unknown; choose the loss: \
                     `mse` for numbers, or `bce` for two classes"
                ));
            }
            None => Loss::BinaryCrossEntropy,
        };
        if loss.is_regression() {
            return Ok((self.values.clone(), loss));
        }
        if let Some(row) = self.first_row_with(|y| !(0.0..=1.0).contains(&y) && !UNKNOWN_MARKS.contains(&y)) {
            return Err(error!(
                Input,
                "{name}: row {}: this loss expects chances from 0 to 1",
                given_row(graph.graph, row)
            ));
        }
        // A distribution over classes is known as a whole or not at all, and a row of zeros names no class.
        let is_unknown_row = Vec::from_iter((0..self.values.rows()).map(|row| self.values.row(row)).map(|row| {
            loss == Loss::CrossEntropy && (row.iter().any(|y| y.is_nan() || *y < 0.0) || row.iter().all(|y| *y == 0.0))
        }));
        let value = |row: usize, column: usize| match self.values.row(row)[column] {
            y if y < 0.0 || is_unknown_row[row] => f32::NAN,
            y => y,
        };
        Ok((Matrix::from_fn(self.values.rows(), width, value)?.into(), loss))
    }
}

/// The class of each of an output's rows, negative if it is unknown, where the graph's `y` holds such classes.
pub fn classes_for(graph: &Graph, rows: usize, width: usize) -> Option<Vec<i64>> {
    let labels = Labels::of(graph, &Rows::Nodes, rows).ok()?;
    match Targets::new(SharedGraph { graph, peers: None }, labels, width, None).ok()?.form {
        Form::Classes(classes) => Some(classes),
        Form::Values(_) => None,
    }
}

/// The number by which the user knows a row.
fn given_row(graph: &Graph, row: usize) -> usize {
    if graph.saved_part.is_some() { graph.whole_node("", row) } else { row }
}

impl Targets {
    /// Interprets labels for an output that is `width` wide, with the loss that suits them unless one is given.
    pub fn new(graph: SharedGraph, mut labels: Labels, width: usize, loss: Option<Loss>) -> Result<Self> {
        let is_column = labels.values.width() == 1;
        let are_numbers = loss.is_some_and(Loss::is_regression) && labels.values.width() == width;
        let were_signs = !are_numbers && labels.are_exactly(graph, &[-1.0, 1.0])?;
        if were_signs {
            labels.values = labels.mapped(|y| if y == -1.0 { 0.0 } else { y })?;
        }
        let is_whole = !labels.any(graph, |y| y.fract() != 0.0)?;
        let (form, loss) = if is_column && is_whole && !are_numbers && (width > 1 || labels.are_classes) {
            let suited = if width == 1 { Loss::BinaryCrossEntropy } else { Loss::CrossEntropy };
            (Form::Classes(labels.classes(graph, width)?), loss.unwrap_or(suited))
        } else {
            let (values, loss) = labels.values(graph, width, loss)?;
            (Form::Values(values), loss)
        };
        ensure!(
            width > 1 || loss != Loss::CrossEntropy,
            "cross entropy needs a column for each class, and the output has one"
        );
        Ok(Self { form, name: labels.name, width, loss, were_signs })
    }

    fn rows(&self) -> usize {
        match &self.form {
            Form::Classes(classes) => classes.len(),
            Form::Values(values) => values.rows(),
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// What the output should be at this place, or NaN if that is unknown.
    pub fn value(&self, row: u32, column: usize) -> f32 {
        match &self.form {
            Form::Values(values) => values.row(row as usize)[column],
            Form::Classes(classes) => match classes[row as usize] {
                ..0 => f32::NAN,
                class => f32::from(class == if self.width == 1 { 1 } else { column as i64 }),
            },
        }
    }

    /// The rows of which anything is known.
    pub fn known_rows(&self) -> Vec<u32> {
        (0..self.rows() as u32).filter(|&row| (0..self.width).any(|column| !self.value(row, column).is_nan())).collect()
    }

    /// The row's class, if the labels are one column of classes and this one is known.
    pub fn class(&self, row: u32) -> Option<usize> {
        match &self.form {
            Form::Classes(classes) => usize::try_from(classes[row as usize]).ok(),
            Form::Values(_) => None,
        }
    }

    /// Whether the labels are one column of classes.
    pub fn are_classes(&self) -> bool {
        matches!(self.form, Form::Classes(_))
    }

    /// Returns how many of these rows have each class.
    pub fn class_counts(&self, rows: &[u32]) -> Vec<usize> {
        let mut counts = vec![0; self.width.max(2)];
        rows.iter().filter_map(|&row| self.class(row)).for_each(|class| counts[class] += 1);
        counts
    }

    /// Whether any row has both known and unknown entries.
    pub fn has_partly_known_rows(&self) -> bool {
        self.known_rows().into_iter().any(|row| (0..self.width).any(|column| self.value(row, column).is_nan()))
    }

    /// Whether every known row says just yes or no, in the output's last column.
    pub fn is_binary(&self) -> bool {
        match &self.form {
            Form::Classes(_) => self.width <= 2,
            Form::Values(values) => {
                let is_flag = |y: f32| y.is_nan() || y == 0.0 || y == 1.0;
                self.width == 1 && (0..values.rows()).all(|row| is_flag(values.row(row)[0]))
            }
        }
    }

    /// What the output should be in these rows, with NaN where that is unknown.
    pub fn truth(&self, rows: &[u32]) -> Result<Matrix> {
        Matrix::from_fn(rows.len(), self.width, |row, column| self.value(rows[row], column))
    }

    /// If some entries of these rows are unknown, the weight of each known one that makes the mean over all entries
    /// the mean over the known ones.
    pub fn weight_of_known(&self, graph: SharedGraph, rows: &[u32]) -> Result<Option<f32>> {
        let Form::Values(values) = &self.form else { return Ok(None) };
        let known = rows.iter().flat_map(|&row| values.row(row as usize)).filter(|y| !y.is_nan()).count();
        let (known, all) = (graph.total(known)?, graph.total(rows.len() * self.width)?);
        Ok((known < all).then(|| (all as f64 / known as f64) as f32))
    }

    /// Refuses labels whose known ones are of one class, since those that were taken for unknown may be the other.
    pub fn check_variety(&self, graph: SharedGraph) -> Result<()> {
        let known = self.known_rows();
        let Err(cause) = self.expect_two_classes(graph, &known) else { return Ok(()) };
        if graph.anywhere(known.len() < self.rows())? {
            return Err(cause);
        }
        log::warn!("{}: every example has the same label, so the scores say nothing", self.name);
        Ok(())
    }

    /// Refuses rows that are all of one class: a model would learn to ignore its input, and score 100%.
    pub fn expect_two_classes(&self, graph: SharedGraph, rows: &[u32]) -> Result<()> {
        if self.loss.is_regression() && matches!(self.form, Form::Values(_)) {
            return Ok(());
        }
        let known = |column| rows.iter().map(move |&row| self.value(row, column)).filter(|y| !y.is_nan());
        for column in 0..self.width {
            let first = known(column).next();
            let varies_here = known(column).any(|y| Some(y) != first);
            // Each rank may hold one class, and not the same.
            let [is_high, is_low] = [first.is_some_and(|y| y > 0.5), first.is_some_and(|y| y <= 0.5)];
            if graph.anywhere(varies_here)? || graph.anywhere(is_high)? && graph.anywhere(is_low)? {
                return Ok(());
            }
        }
        let class = rows.first().and_then(|&row| self.class(row));
        let label = class.map_or("the same label".to_owned(), |class| format!("the class {class}"));
        let note =
            if self.were_signs { "-1 is class 0 and +1 is class 1" } else { "a negative label or NaN means unknown" };
        Err(error!(
            Input,
            "{}: every example to learn from has {label}, so there is only one class to learn ({note})", self.name
        ))
    }
}
