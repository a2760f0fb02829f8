//! A list of records in whichever format was asked for.

use std::io;

use serde::Serialize;

use super::{Cell, Column, Format, Table, data};

/// Output is printed in pieces of this many records, so that a list of any length fits in memory.
const PIECE_RECORDS: usize = 5000;

pub struct Listing {
    format: Format,
    table: Table,
    data: Vec<u8>,
    records: usize,
}

impl Listing {
    pub fn new(format: Format, columns: impl Into<Vec<Column>>) -> io::Result<Self> {
        let columns = columns.into();
        let mut data = Vec::new();
        if format == Format::Csv {
            data::csv_line(columns.iter().map(|column| column.name), &mut data)?;
        }
        Ok(Self { format, table: Table::new(columns), data, records: 0 })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Adds `record` to JSON, or its cells, one for each column, to a table or CSV.
    pub fn push(&mut self, record: &impl Serialize, cells: impl Into<Vec<Cell>>) -> io::Result<()> {
        match self.format {
            Format::Text => self.table.push(cells),
            Format::Json => data::json_line(record, &mut self.data)?,
            Format::Csv => data::csv_line(cells.into().iter().map(Cell::exact), &mut self.data)?,
        }
        self.records += 1;
        if self.records.is_multiple_of(PIECE_RECORDS) { self.flush() } else { Ok(()) }
    }

    /// Prints the records so far. More may follow under the same header.
    pub fn flush(&mut self) -> io::Result<()> {
        self.table.print()?;
        super::bytes(&std::mem::take(&mut self.data))
    }

    /// Prints the rest. An empty table is replaced by `when_empty`, on standard error.
    pub fn finish(mut self, when_empty: &str) -> io::Result<()> {
        if self.records == 0 && self.format == Format::Text && !when_empty.is_empty() {
            super::note(when_empty);
        }
        self.flush()
    }
}
