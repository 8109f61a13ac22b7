//! A priority queue of messages by due time, optimized for messages that are pushed in that order.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

use crate::units::Time;

/// Messages with equal due times are popped in an unspecified order.
pub struct DelayQueue<Message> {
    /// The earliest due time, or `Time::MAX` if the queue is empty.
    next_due: Time,
    /// The fast path for a queue of one message, as with no latency or delay. If it is set, both queues are empty.
    single_message: Option<Message>,
    /// Messages that were pushed in order of due time, which bypass the heap.
    in_order: VecDeque<Entry<Message>>,
    out_of_order: BinaryHeap<Reverse<Entry<Message>>>,
}

/// Ordered by `due` alone.
struct Entry<Message> {
    due: Time,
    message: Message,
}

impl<Message> Default for DelayQueue<Message> {
    fn default() -> Self {
        Self { next_due: Time::MAX, single_message: None, in_order: VecDeque::new(), out_of_order: BinaryHeap::new() }
    }
}

impl<Message: Copy> DelayQueue<Message> {
    #[inline]
    pub fn next_due(&self) -> Time {
        self.next_due
    }

    /// Takes a closure so that the message is built in place. Copying it just after writing its fields would cause a
    /// store-forwarding stall.
    #[inline]
    pub fn push(&mut self, due: Time, build_message: impl FnOnce() -> Message) {
        if self.next_due == Time::MAX {
            self.single_message = Some(build_message());
        } else {
            self.enqueue(Entry { due, message: build_message() });
        }
        self.next_due = self.next_due.min(due);
    }

    fn enqueue(&mut self, entry: Entry<Message>) {
        if let Some(message) = self.single_message.take() {
            self.in_order.push_back(Entry { due: self.next_due, message });
        }
        match self.in_order.back() {
            Some(last) if last.due > entry.due => self.out_of_order.push(Reverse(entry)),
            _ => self.in_order.push_back(entry),
        }
    }

    /// If the fast path holds a message, passes its due time and the message to `consume`, removes it, and returns
    /// true.
    #[inline]
    pub fn consume_single(&mut self, consume: impl FnOnce(Time, &mut Message)) -> bool {
        let Some(message) = &mut self.single_message else { return false };
        consume(self.next_due, message);
        self.single_message = None;
        self.next_due = Time::MAX;
        true
    }

    /// Removes a message that is due at `now`, unless one is due earlier.
    #[inline]
    pub fn pop_due(&mut self, now: Time) -> Option<Message> {
        if self.next_due != now {
            return None;
        }
        let message = match self.in_order.front() {
            Some(first) if first.due == now => self.in_order.pop_front()?.message,
            _ => self.single_message.take().or_else(|| Some(self.out_of_order.pop()?.0.message))?,
        };
        let next_in_order = self.in_order.front().map_or(Time::MAX, |entry| entry.due);
        self.next_due = self.out_of_order.peek().map_or(next_in_order, |Reverse(entry)| entry.due.min(next_in_order));
        Some(message)
    }

    /// Every message with its due time, in an unspecified order.
    pub fn iter(&self) -> impl Iterator<Item = (Time, &Message)> {
        let entries = self.in_order.iter().chain(self.out_of_order.iter().map(|Reverse(entry)| entry));
        let single_entry = self.single_message.iter().map(|message| (self.next_due, message));
        single_entry.chain(entries.map(|entry| (entry.due, &entry.message)))
    }
}

impl<Message> Ord for Entry<Message> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.due.cmp(&other.due)
    }
}

impl<Message> PartialOrd for Entry<Message> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Message> PartialEq for Entry<Message> {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl<Message> Eq for Entry<Message> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_popped_in_order_of_due_time() {
        let mut queue = DelayQueue::default();
        for (due, message) in [(20, 'b'), (40, 'd'), (10, 'a'), (30, 'c')] {
            queue.push(due, || message);
        }
        assert_eq!(queue.pop_due(20), None);
        assert_eq!(std::iter::from_fn(|| queue.pop_due(queue.next_due())).collect::<String>(), "abcd");
        assert_eq!(queue.next_due(), Time::MAX);
    }
}
