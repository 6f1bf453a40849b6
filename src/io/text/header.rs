//! The names of a table's columns.

use std::collections::HashSet;

use crate::graph::Names;

#[derive(Clone, PartialEq)]
pub struct Header {
    /// As the file spells them.
    pub names: Vec<String>,
    /// In lower case, with only letters and digits.
    pub words: Vec<String>,
}

impl Header {
    pub fn new(names: Vec<String>) -> Self {
        let word = |name: &String| {
            name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
        };
        Self { words: names.iter().map(word).collect(), names }
    }

    /// Whether the column is a data frame's own numbering of its rows: pandas' index, or R's row names.
    pub fn is_index(&self, column: usize) -> bool {
        let word = self.words[column].as_str();
        let is_unnamed = word.strip_prefix("unnamed").is_some_and(|rest| rest.starts_with('0'));
        column == 0 && word.is_empty() || is_unnamed || word == "indexlevel0"
    }

    /// Whether the names only count the columns, as pandas' `0,1,2` and R's `V1,V2,V3` do.
    pub fn is_numbered(&self) -> bool {
        let named = || (0..self.words.len()).filter(|&column| !self.is_index(column)).map(|column| &self.words[column]);
        let counts =
            |prefix: &str, first: usize| named().zip(first..).all(|(word, at)| *word == format!("{prefix}{at}"));
        counts("", 0) || counts("", 1) || counts("v", 1)
    }

    /// The names of the given columns, if they tell those columns apart and do not merely count them.
    pub fn names_of(&self, columns: &[usize]) -> Option<Names> {
        let own = Self::new(columns.iter().map(|&column| self.names[column].clone()).collect());
        let distinct: HashSet<_> = own.names.iter().filter(|name| !name.is_empty()).collect();
        (distinct.len() == columns.len() && !self.is_numbered() && !own.is_numbered()).then(|| own.names.clone().into())
    }

    /// The column's name without a last word `id`, as in `userId` or `paper_id`, if it has one. In lower case.
    pub fn before_id(&self, column: usize) -> Option<&str> {
        let name = &self.names[column];
        let is_word = ["Id", "ID", "_id", " id", "-id", ".id"].iter().any(|end| name.ends_with(end));
        self.words[column].strip_suffix("id").filter(|stem| is_word && !stem.is_empty())
    }
}
