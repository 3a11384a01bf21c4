//! What earlier calls worked out from the program's memory. A time loop would redo that work at every step.
//!
//! A *memo* is a tree. Its root is chosen by the call's addresses, and each branch by the bytes of one read, so no read is
//! made unless the call itself would have made it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use super::Mapping;
use crate::host::window::Window;

/// Sizes that come from whole arrays are not worth a record of every element.
const MOST_READS: usize = 1024;
/// Enough for a descriptor.
const LONGEST_READ: usize = 400;
/// The room of a memo on a device, which a whole time step may pass through.
const MOST_ANSWERS: usize = 4096;
/// The room of a memo on the CPU: enough for a routine that is called on several arrays in turn.
const FEW_ANSWERS: usize = 32;
/// Of all memos, besides one answer each.
const ALL_ANSWERS: usize = 4 * MOST_ANSWERS;

static KEPT_ANSWERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
pub(crate) enum Read {
    Host(Range<i64>),
    /// As for [`super::Locked::peek`].
    Shadow {
        mapping: Arc<Mapping>,
        span: Range<i64>,
        is_descriptor: bool,
    },
}

impl Read {
    fn span(&self) -> &Range<i64> {
        let (Self::Host(span) | Self::Shadow { span, .. }) = self;
        span
    }

    /// `None` if the bytes cannot be had without a transfer.
    ///
    /// # Safety
    /// The memory is live.
    pub unsafe fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match self {
            // SAFETY: the caller's promise.
            Self::Host(span) => Some(take(unsafe { Window::new(span.clone()) }.all())),
            Self::Shadow { mapping, span, is_descriptor } => {
                let bytes = &mut [0; LONGEST_READ][..(span.end - span.start) as usize];
                mapping.lock().peek(span.start, *is_descriptor, bytes).then(|| take(bytes))
            }
        }
    }
}

/// Reads on which nothing depends but one number of a launch, each with that number's position. One answer serves any
/// values of them, such as a time step that changes.
pub(crate) struct FreeReads(Vec<(Read, usize)>);

impl FreeReads {
    /// Gives `set` each position and its bits. `None` if some read would need a transfer.
    ///
    /// # Safety
    /// The running call has made the same other reads as the one that these came from.
    pub unsafe fn repeat(&self, mut set: impl FnMut(usize, i64)) -> Option<()> {
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, byte| bits << 8 | i64::from(*byte));
        // SAFETY: the caller's promise.
        self.0.iter().try_for_each(|(read, position)| unsafe { read.with_bytes(bits) }.map(|bits| set(*position, bits)))
    }
}

/// The reads that one call has made, in order, unless they are not worth keeping.
#[derive(Default)]
pub(crate) struct Trail(Option<Vec<Step>>);

struct Step {
    /// The one that the program has for the bytes.
    address: i64,
    read: Read,
    bytes: Box<[u8]>,
}

impl Trail {
    pub fn new() -> Self {
        Self(Some(Vec::new()))
    }

    pub fn push(&mut self, address: i64, read: Read, bytes: &[u8]) {
        self.0.take_if(|reads| reads.len() == MOST_READS || bytes.len() > LONGEST_READ);
        if let Some(reads) = &mut self.0 {
            reads.push(Step { address, read, bytes: bytes.into() });
        }
    }

    /// Takes out one read for each position and span. Any other read of the same bytes stays.
    pub fn take_free(&mut self, free: impl Iterator<Item = (usize, Range<i64>)>) -> FreeReads {
        let take = |(position, span): (usize, Range<i64>)| {
            let reads = self.0.as_mut()?;
            let is_it = |Step { address, bytes, .. }: &Step| (*address..address + bytes.len() as i64) == span;
            Some((reads.remove(reads.iter().rposition(is_it)?).read, position))
        };
        FreeReads(free.filter_map(take).collect())
    }

    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }
}

pub(crate) struct Memo<T> {
    roots: Branches<i64>,
    nodes: Vec<Node<T>>,
    answers: usize,
    /// A memo that fills up is of a call whose numbers never come back, and from then on keeps only the last answer.
    room: usize,
}

enum Node<T> {
    Read(Read, Branches<u8>),
    Answer(T),
}

/// Most have one, which is quicker to compare than to hash.
#[derive(Default)]
struct Branches<K> {
    first: Option<(Box<[K]>, usize)>,
    others: FxHashMap<Box<[K]>, usize>,
}

impl<K: Eq + std::hash::Hash> Branches<K> {
    fn get(&self, key: &[K]) -> Option<usize> {
        let (first, node) = self.first.as_ref()?;
        if **first == *key { Some(*node) } else { self.others.get(key).copied() }
    }

    /// Returns the key's node, which is `new` unless it had one.
    fn get_or_insert(&mut self, key: Box<[K]>, new: usize) -> usize {
        match (self.get(&key), &mut self.first) {
            (Some(known), _) => known,
            (None, first @ None) => first.insert((key, new)).1,
            (None, _) => *self.others.entry(key).or_insert(new),
        }
    }
}

impl<T> Memo<T> {
    pub fn new(is_small: bool) -> Self {
        Self::with_room(if is_small { FEW_ANSWERS } else { MOST_ANSWERS })
    }

    fn with_room(room: usize) -> Self {
        Self { roots: Branches::default(), nodes: Vec::new(), answers: 0, room }
    }

    /// # Safety
    /// The memo serves one piece of code, whose reads follow from `addresses` and from its earlier reads. It is running
    /// with these addresses.
    pub unsafe fn find(&mut self, addresses: &[i64]) -> Option<&mut T> {
        let mut at = self.roots.get(addresses)?;
        while let Node::Read(read, branches) = &self.nodes[at] {
            // SAFETY: the caller's promise.
            at = unsafe { read.with_bytes(|bytes| branches.get(bytes)) }??;
        }
        if let Node::Answer(answer) = &mut self.nodes[at] { Some(answer) } else { None }
    }

    /// `answer` came from `addresses` and the trail, and from nothing else.
    pub fn keep(&mut self, addresses: &[i64], Trail(reads): Trail, answer: T) {
        let Some(reads) = reads else { return };
        let is_full = self.answers == self.room;
        if is_full || KEPT_ANSWERS.load(Ordering::Relaxed) >= ALL_ANSWERS {
            *self = Self::with_room(if is_full { 1 } else { self.room });
        }
        let mut at = self.roots.get_or_insert(addresses.into(), self.nodes.len());
        for Step { read, bytes, .. } in reads {
            if at == self.nodes.len() {
                self.nodes.push(Node::Read(read.clone(), Branches::default()));
            }
            let new = self.nodes.len();
            match &mut self.nodes[at] {
                Node::Read(known, branches) if known.span() == read.span() => at = branches.get_or_insert(bytes, new),
                // The code has come to read other things, as it does when a value turns out to be on the device.
                _ => return *self = Self::with_room(self.room),
            }
        }
        match self.nodes.get_mut(at) {
            Some(known) => *known = Node::Answer(answer),
            None => {
                self.nodes.push(Node::Answer(answer));
                KEPT_ANSWERS.fetch_add(usize::from(self.answers > 0), Ordering::Relaxed);
                self.answers += 1;
            }
        }
    }
}

impl<T> Drop for Memo<T> {
    fn drop(&mut self) {
        if self.answers > 1 {
            KEPT_ANSWERS.fetch_sub(self.answers - 1, Ordering::Relaxed);
        }
    }
}
