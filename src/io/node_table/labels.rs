//! A column of labels: numbers, which stay as they are, or the names of classes.

use crate::error::{Place as _, Result, ensure};
use crate::graph::Names;
use crate::io::register::Register;
use crate::io::text::{Numbers, Place, is_missing, is_number, quoted, value_of};
use crate::matrix::Matrix;

/// The cells of the column, each distinct one held once.
#[derive(Default)]
pub struct LabelCells {
    positions: std::collections::HashMap<String, u32>,
    distinct: Vec<(String, Place)>,
    /// Positions in `distinct`.
    rows: Vec<u32>,
}

/// Such as `007`, `true`, or a number too long for `f32`.
fn is_a_name(cell: &str) -> bool {
    let is_code = cell.len() > 1
        && cell.bytes().all(|digit| digit.is_ascii_digit())
        && (cell.starts_with('0') || cell.parse::<u32>().map_or(true, |number| number >= 1 << 24));
    is_code || !is_number(cell) || cell.starts_with(char::is_alphabetic)
}

/// One word makes every label the name of a class. Where most of the `distinct` labels are numbers, that is a warning,
/// and an error if most of those have fractions, since they are then values to predict.
fn check_words_among_numbers<'a>(distinct: impl Iterator<Item = &'a (String, Place)>) -> Result<()> {
    let (mut words, numbers): (Vec<_>, Vec<_>) = distinct.partition(|(cell, _)| is_a_name(cell));
    words.retain(|(cell, _)| !is_number(cell));
    let Some((word, place)) = words.first().filter(|_| words.len() < numbers.len()) else { return Ok(()) };
    let fractions = numbers.iter().filter_map(|(cell, _)| value_of(cell)).filter(|value| value.fract() != 0.0).count();
    let (word, fix) = (quoted(word), "leave the cell empty if the label is unknown");
    ensure!(
        2 * fractions <= numbers.len(),
        "{place}: expected a number like the other labels, found {word}; {fix}, or begin each label with a letter if they name classes"
    );
    log::warn!("{place} of the labels: {word} is not a number, so each label is read as the name of a class; {fix}");
    Ok(())
}

impl LabelCells {
    pub fn push(&mut self, cell: &str, place: Place) {
        let position = self.positions.get(cell).copied().unwrap_or_else(|| {
            self.distinct.push((cell.to_owned(), place));
            self.positions.insert(cell.to_owned(), self.distinct.len() as u32 - 1);
            self.distinct.len() as u32 - 1
        });
        self.rows.push(position);
    }

    /// Returns a column with NaN for each unknown label, and the names of the classes if they have names.
    pub fn finish(self, mut numbers: Numbers) -> Result<(Matrix, Option<Names>)> {
        let known =
            || self.distinct.iter().map(|(cell, _)| cell.as_str()).filter(|cell| !is_missing(cell) && *cell != "-1");
        let has_names = known().any(is_a_name);
        // Among `Mild` and `Severe`, `None` is a class, and so is `NA` among `EU` and `SA`.
        let are_codes = known().all(|cell| cell.len() <= 4 && cell.bytes().all(|letter| letter.is_ascii_uppercase()));
        let is_unknown = |cell: &str| match cell {
            "NA" => !(has_names && are_codes),
            "-1" => has_names,
            _ if cell.eq_ignore_ascii_case("none") => !has_names,
            _ => is_missing(cell),
        };
        check_words_among_numbers(self.distinct.iter().filter(|(cell, _)| !is_unknown(cell) && cell != "-1"))?;
        let (mut classes, mut values) = (Register::default(), Vec::new());
        for (cell, place) in &self.distinct {
            values.push(match is_unknown(cell) {
                true => f32::NAN,
                false if has_names => classes.position(cell, *place).at(place)? as f32,
                false => numbers.read(*place, cell).at(place)? as f32,
            });
        }
        numbers.finish()?;
        let categories = classes.categories(&[], "classes")?;
        for value in values.iter_mut().filter(|value| has_names && !value.is_nan()) {
            *value = categories.numbers[*value as usize] as f32;
        }
        Ok((Matrix::from_fn(self.rows.len(), 1, |row, _| values[self.rows[row] as usize])?, categories.names))
    }
}
