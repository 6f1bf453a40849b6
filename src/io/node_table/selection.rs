//! Columns that the user chooses: by name, by number from 1, or as a range of numbers.

use std::collections::HashSet;

use crate::error::{Result, ensure, error};
use crate::io::text::{Header, quoted};

fn by_name(item: &str, header: &Header) -> Vec<usize> {
    let word = Header::new(vec![item.to_owned()]).words.remove(0);
    let matching =
        |is_match: &dyn Fn(usize) -> bool| Vec::from_iter((0..header.names.len()).filter(|&column| is_match(column)));
    let is_element = |column: usize| header.names[column].strip_prefix(item).is_some_and(|rest| rest.starts_with('['));
    // The name as it is written, a list's elements, or the name in another case or spacing.
    let ways = [
        matching(&|column| header.names[column] == item),
        matching(&is_element),
        matching(&|column| !word.is_empty() && header.words[column] == word),
    ];
    ways.into_iter().find(|columns| !columns.is_empty()).unwrap_or_default()
}

/// `5`, `5-9`, or `5-` for all from the fifth on. Counted from 0, and not yet checked against the table.
fn by_number(item: &str, width: usize) -> Option<std::ops::Range<usize>> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let last = if last.is_empty() { width } else { last.trim().parse().ok()? };
    Some(first.trim().parse::<usize>().ok()?.wrapping_sub(1)..last)
}

/// Returns the columns that `items` name, counted from 0, in the order given.
pub fn select(items: &[String], header: Option<&Header>, width: usize) -> Result<Vec<usize>> {
    let (header, mut columns) = (
        header.filter(|header| !header.is_numbered() || header.words.last().is_some_and(|word| word.starts_with('v'))),
        Vec::new(),
    );
    for item in items.iter().map(|item| item.trim()) {
        let numbered = by_number(item, width);
        // In `2-3` the dash matters, though names are compared without punctuation.
        let is_exact =
            |column: &usize| numbered.is_none() || header.is_some_and(|header| header.names[*column] == item);
        let named: Vec<_> = header.map(|header| by_name(item, header)).into_iter().flatten().filter(is_exact).collect();
        match (&named[..], numbered.clone().filter(|range| !range.is_empty() && range.end <= width)) {
            ([], Some(range)) => columns.extend(range),
            ([], None) if numbered.is_some() => {
                return Err(error!(Input, "expected columns from 1 to {width}, found {}", quoted(item)));
            }
            ([], None) => {
                let names = header
                    .map(|header| Vec::from_iter(header.names.iter().take(12).map(|name| quoted(name))).join(", "));
                let known = names
                    .map_or("the columns have only numbers".to_owned(), |names| format!("its columns begin {names}"));
                return Err(error!(Input, "there is no column {}; {known}", quoted(item)));
            }
            ([first, ..], Some(range)) if range != (*first..first + 1) => {
                let number = first + 1;
                return Err(error!(
                    Input,
                    "{} is the name of column {number}, and the number of another; write a number as a range, such as `{number}-{number}`",
                    quoted(item)
                ));
            }
            ([first, _, ..], _) if header.is_some_and(|header| !header.names[*first].ends_with(']')) => {
                return Err(error!(Input, "several columns are named {}; give their numbers", quoted(item)));
            }
            _ => columns.extend(named),
        }
        ensure!(columns.len() <= width, "a column is chosen twice");
    }
    ensure!(HashSet::<_>::from_iter(&columns).len() == columns.len(), "a column is chosen twice");
    Ok(columns)
}
