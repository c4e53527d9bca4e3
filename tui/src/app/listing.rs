//! Which sites the table lists, and in what order.

use std::cmp::Reverse;

use crossterm::event::KeyCode;
use leaktop_view::run::Run;
use leaktop_view::site_rows::Row;

/// A longer filter could match no line that the table has room for.
const LONGEST_FILTER: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Order {
    #[default]
    Growth,
    Memory,
    Nodes,
    Line,
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    order: Order,
    pub(crate) filter: String,
    /// Whether keys go to the filter.
    pub(crate) is_typing: bool,
    pub(super) shows_idle: bool,
    /// The idle rows that are left out.
    pub(crate) folded: usize,
}

impl Listing {
    pub(super) fn next_order(&mut self) {
        self.order = match self.order {
            Order::Growth => Order::Memory,
            Order::Memory => Order::Nodes,
            Order::Nodes => Order::Line,
            Order::Line => Order::Growth,
        };
    }

    pub(super) fn type_key(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) if self.filter.len() < LONGEST_FILTER => self.filter.push(letter),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.filter) = (false, String::new()),
            _ => {}
        }
    }

    /// What follows the table's title, if it is not the usual list.
    pub(crate) fn in_words(&self) -> String {
        let order = match self.order {
            Order::Growth => "",
            Order::Memory => " by memory",
            Order::Nodes => " by nodes",
            Order::Line => " by line",
        };
        if self.filter.is_empty() { order.to_owned() } else { format!("{order} with \"{}\"", self.filter) }
    }

    /// Filters, folds and sorts the rows, which come by growth. One that `is_wanted` is not folded.
    pub(super) fn arrange(&mut self, rows: &mut Vec<Row>, run: &Run, is_wanted: impl Fn(&Row) -> bool) {
        let (filter, all) = (self.filter.to_lowercase(), rows.len());
        if filter.is_empty() {
            rows.retain(|row| self.shows_idle || !row.is_idle() || is_wanted(row));
            self.folded = all - rows.len();
        } else {
            rows.retain(|row| {
                row.places(run)
                    .iter()
                    .map(ToString::to_string)
                    .chain([row.label(run), row.state(run)])
                    .any(|text| text.to_lowercase().contains(&filter))
            });
            self.folded = 0;
        }
        match self.order {
            Order::Growth => {}
            Order::Memory => rows.sort_by_key(|row| Reverse(row.counts.bytes)),
            Order::Nodes => rows.sort_by_key(|row| Reverse(row.counts.nodes)),
            Order::Line => rows.sort_by_cached_key(|row| row.places(run)),
        }
    }
}
