//! Works through logs on every core, and gives their results in the order of the logs.

use std::{
    io,
    sync::{Mutex, mpsc},
    thread,
};

/// How far the workers may get ahead of the one whose results are being taken: in items each, and in an item's results.
const ITEMS_AHEAD: usize = 8;
const RESULTS_AHEAD: usize = 64;

/// Passes on one result. It fails once no more are wanted.
pub type Give<'a, T> = &'a mut dyn FnMut(T) -> io::Result<()>;

/// Stops at the first error of `take`. `work` may fail only as its [`Give`] does.
pub fn in_order<I: Sync, T: Send>(
    items: &[I],
    threads: usize,
    work: impl Fn(&I, Give<T>) -> io::Result<()> + Sync,
    mut take: impl FnMut(T) -> io::Result<()>,
) -> io::Result<()> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items.iter().try_for_each(|item| work(item, &mut take));
    }
    let (begun, in_order) = mpsc::sync_channel(threads * ITEMS_AHEAD);
    let queue = Mutex::new((items.iter(), Some(begun)));
    // Under one lock, so that the items' channels arrive in the items' order.
    let next = || {
        let (items, begun) = &mut *queue.lock().ok()?;
        let Some(item) = items.next() else {
            *begun = None;
            return None;
        };
        let (sender, results) = mpsc::sync_channel(RESULTS_AHEAD);
        begun.as_ref()?.send(results).ok().map(|()| (item, sender))
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some((item, sender)) = next() {
                    let _ = work(item, &mut |result| sender.send(result).map_err(|_| io::ErrorKind::BrokenPipe.into()));
                }
            });
        }
        in_order.into_iter().flatten().try_for_each(take)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn items_are_worked_on_together_and_taken_in_order() {
        let (items, together, mut taken) = (Vec::from_iter(0..100), Barrier::new(3), Vec::new());
        let work = |item: &usize, give: Give<usize>| {
            if *item < 3 {
                together.wait();
            }
            (0..200).try_for_each(|part| give(item * 200 + part))
        };
        let take = |result| {
            taken.push(result);
            Ok(())
        };
        in_order(&items, 3, work, take).unwrap();
        assert_eq!(taken, Vec::from_iter(0..20_000));
    }

    #[test]
    fn a_reader_that_stops_ends_the_work() {
        let endless = |_: &u8, give: Give<u8>| std::iter::repeat(0).try_for_each(give);
        assert!(in_order(&[0; 100], 3, endless, |_| Err(io::Error::other("closed"))).is_err());
    }
}
