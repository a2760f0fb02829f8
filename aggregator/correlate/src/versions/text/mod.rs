//! What the version test says: what was compared, how much worse it is, how sure that is, and what to do.

mod advice;
mod charges;
mod doubts;
mod parts;

pub use charges::{regression, suspect};
pub use doubts::{Doubt, Remark, already_worse, inconclusive, model_or_driver};
pub use parts::{counts, how_much, names, ratio_in_words, rounded_up};
