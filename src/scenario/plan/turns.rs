//! How a load's requests, numbered from 0, fall into conversations.

/// The lengths of conversations, which repeat in a cycle.
#[derive(Clone, Debug)]
pub struct Turns {
    /// The number of each conversation's first request, and then the requests in one cycle.
    starts: Vec<u64>,
    is_single: bool,
}

impl Turns {
    /// There is at least one length, and none is zero.
    pub fn new(lengths: impl IntoIterator<Item = u64>) -> Self {
        let mut starts = vec![0];
        for length in lengths {
            starts.push(starts[starts.len() - 1] + length);
        }
        Self { is_single: starts[starts.len() - 1] == starts.len() as u64 - 1, starts }
    }

    /// Whether every conversation is one request.
    #[inline]
    pub fn is_single(&self) -> bool {
        self.is_single
    }

    /// Conversations in one cycle.
    pub fn cycle(&self) -> u64 {
        self.starts.len() as u64 - 1
    }

    fn requests_in_cycle(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    #[inline]
    pub fn mean(&self) -> f64 {
        if self.is_single { 1.0 } else { self.requests_in_cycle() as f64 / self.cycle() as f64 }
    }

    /// How many turns have gone before a request's own, on average.
    pub fn mean_earlier(&self) -> f64 {
        let lengths = self.starts.windows(2).map(|pair| (pair[1] - pair[0]) as f64);
        lengths.map(|length| length * (length - 1.0) / 2.0).sum::<f64>() / self.requests_in_cycle() as f64
    }

    /// The number of a conversation's first request.
    #[inline]
    pub fn first(&self, conversation: u64) -> u64 {
        if self.is_single {
            return conversation;
        }
        conversation / self.cycle() * self.requests_in_cycle() + self.starts[(conversation % self.cycle()) as usize]
    }

    #[inline]
    pub fn conversation(&self, request: u64) -> u64 {
        if self.is_single {
            return request;
        }
        let (cycles, within) = (request / self.requests_in_cycle(), request % self.requests_in_cycle());
        cycles * self.cycle() + self.starts.partition_point(|&start| start <= within) as u64 - 1
    }

    #[inline]
    pub fn is_last(&self, request: u64) -> bool {
        self.is_single || self.conversation(request + 1) != self.conversation(request)
    }
}
