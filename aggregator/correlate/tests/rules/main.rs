//! The rules, driven as `backtest` and the aggregator drive them.

mod attributes;
mod bursts;
mod convergence;
mod drivers;
mod gate;
mod reading;
mod silence;
mod simulation;
mod story;
