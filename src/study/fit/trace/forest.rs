//! Spans as trees. Passes go up or down a list and never recurse, so depth is no danger.

use rustc_hash::FxHashMap;

use crate::{
    base::units::Nanos,
    import::spans::span::{Name, Names, Role, Span},
};

pub struct Forest {
    /// By trace and then by start, as they were read.
    pub spans: Vec<Span>,
    pub names: Names,
    parents: Vec<Option<u32>>,
    /// Parents come before their children.
    order: Vec<u32>,
}

/// What lies below a span, down to the nearest agents.
#[derive(Clone, Copy, Default)]
pub struct Below {
    pub agents: u32,
    first_agent: u32,
    /// The agents don't all have one name.
    pub is_mixed: bool,
    /// The way to the first agent leaves the process.
    pub is_remote: bool,
    pub has_model: bool,
    pub has_tool: bool,
    pub serves_a2a: bool,
    pub has_probe: bool,
    /// The outermost workflow, if it holds all of the agents.
    pub workflow: Name,
    /// As the outermost spans report them.
    pub tokens: u64,
    /// When the last agent, model call or tool of the same service ended.
    pub busy_until: Nanos,
    /// From the first start to the last end.
    extent: Option<(Nanos, Nanos)>,
}

impl Below {
    pub fn first_agent(&self) -> Option<usize> {
        (self.agents > 0).then_some(self.first_agent as usize)
    }

    pub fn has_work(&self) -> bool {
        self.has_model || self.has_tool
    }

    /// How much of `span`'s time it takes up.
    pub fn share_of(&self, span: &Span) -> f64 {
        let (start, end) = self.extent.unwrap_or_default();
        end.min(span.end).saturating_sub(start.max(span.start)) as f64 / span.duration().max(1) as f64
    }
}

impl Forest {
    pub fn new(mut spans: Vec<Span>, names: Names) -> Self {
        // Of a span that was exported twice, the fuller copy is kept.
        let identity = |span: &Span| (span.trace, span.id, span.is_shared);
        spans.sort_unstable_by_key(|span| (identity(span), span.is_open, !span.tokens(), !span.end, span.start));
        spans.dedup_by(|later, kept| identity(later) == identity(kept) && kept.id != 0);
        // Longer first among equals, so that whatever encloses a span comes before it.
        spans.sort_unstable_by_key(|span| (span.trace, span.start, !span.end, span.id, span.is_shared));

        let mut parents = Vec::with_capacity(spans.len());
        for trace in spans.chunk_by(|a, b| a.trace == b.trace) {
            let places = (parents.len() as u32..).zip(trace).filter(|(_, span)| span.id != 0);
            let places: FxHashMap<_, _> = places.map(|(place, span)| ((span.id, span.is_shared), place)).collect();
            let find = |id, is_shared| places.get(&(id, is_shared)).copied();
            parents.extend(trace.iter().map(|span| {
                let client = find(span.id, false).filter(|_| span.is_shared);
                let server = find(span.parent, true).filter(|&server| spans[server as usize].service == span.service);
                client.or(server).or(find(span.parent, false)).or(find(span.parent, true))
            }));
        }
        for span in spans.iter_mut().filter(|span| span.role == Role::Agent) {
            span.name = span.name.or(span.service);
        }
        let mut forest = Self { spans, names, parents, order: Vec::new() };
        forest.adopt([]);
        forest
    }

    /// Adds a root, which takes its place at the next [`Self::adopt`].
    pub fn push(&mut self, span: Span) -> usize {
        self.spans.push(span);
        self.parents.push(None);
        self.spans.len() - 1
    }

    /// Gives each child its new parent. A cycle, which only a damaged file has, is cut.
    pub fn adopt(&mut self, children_and_parents: impl IntoIterator<Item = (usize, usize)>) {
        for (child, parent) in children_and_parents {
            self.parents[child] = Some(parent as u32);
        }
        self.order.clear();
        let mut reached_from = vec![None; self.spans.len()];
        for from in 0..self.spans.len() as u32 {
            let first = self.order.len();
            let mut next = Some(from);
            while let Some(index) = next.filter(|&index| reached_from[index as usize].is_none()) {
                reached_from[index as usize] = Some(from);
                self.order.push(index);
                let parent = &mut self.parents[index as usize];
                next = parent.filter(|&parent| reached_from[parent as usize] != Some(from));
                *parent = next;
            }
            self.order[first..].reverse();
        }
    }

    pub fn parent(&self, index: usize) -> Option<usize> {
        self.parents[index].map(|parent| parent as usize)
    }

    /// Its parent isn't in the files.
    pub fn is_orphan(&self, index: usize) -> bool {
        self.parents[index].is_none() && self.spans[index].parent != 0
    }

    /// Parents before their children.
    pub fn downwards(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        self.order.clone().into_iter().map(|index| index as usize)
    }

    /// A value for each span, made from its parent's place and value. Roots have the default.
    pub fn inherit<T: Copy + Default>(&self, from_parent: impl Fn(usize, usize, T) -> T) -> Vec<T> {
        let mut values = vec![T::default(); self.spans.len()];
        for index in self.downwards() {
            if let Some(parent) = self.parent(index) {
                values[index] = from_parent(index, parent, values[parent]);
            }
        }
        values
    }

    /// For each span, the nearest one above it that is `wanted`.
    pub fn nearest_above(&self, wanted: impl Fn(usize) -> bool) -> Vec<Option<usize>> {
        self.inherit(|_, parent, above| if wanted(parent) { Some(parent) } else { above })
    }

    /// For each span, the root of its tree.
    pub fn roots(&self) -> Vec<usize> {
        let above = self.nearest_above(|index| self.parents[index].is_none());
        above.into_iter().enumerate().map(|(index, root)| root.unwrap_or(index)).collect()
    }

    pub fn below(&mut self) -> Vec<Below> {
        self.revise_upwards(|_, _, _| {})
    }

    /// Lets `revise` change each span once all that is below it is known.
    pub fn revise_upwards(&mut self, mut revise: impl FnMut(&mut Self, usize, &Below)) -> Vec<Below> {
        let mut all = vec![Below::default(); self.spans.len()];
        for index in self.downwards().rev() {
            revise(self, index, &all[index]);
            if let Some(parent) = self.parent(index) {
                let part = self.with_span(index, parent, all[index]);
                self.add(&mut all[parent], &part);
            }
        }
        all
    }

    /// What a span and all below it are to its parent.
    fn with_span(&self, index: usize, parent: usize, below: Below) -> Below {
        let span = &self.spans[index];
        let mut part = match span.role {
            Role::Agent => Below { agents: 1, first_agent: index as u32, ..Below::default() },
            Role::Workflow => Below { workflow: span.name, ..below },
            Role::Model => Below { has_model: true, ..below },
            Role::Tool => Below { has_tool: true, ..below },
            _ => below,
        };
        part.is_remote |= span.is_transport() || !span.same_service(&self.spans[parent]);
        part.serves_a2a |= span.serves_a2a;
        part.has_probe = (part.has_probe || span.is_probe) && span.same_service(&self.spans[parent]);
        let busy_until = if span.role == Role::Other { below.busy_until } else { span.end };
        part.busy_until = if span.same_service(&self.spans[parent]) { busy_until } else { 0 };
        part.tokens = if span.usage.is_some() { span.tokens() } else { below.tokens };
        part.extent = Some(hull(below.extent, (span.start, span.end)));
        part
    }

    fn add(&self, sum: &mut Below, part: &Below) {
        match (sum.first_agent(), part.first_agent()) {
            (Some(known), Some(new)) => {
                sum.is_mixed |= part.is_mixed || self.spans[known].name != self.spans[new].name;
                sum.workflow = Name::NONE;
            }
            (None, Some(_)) => {
                (sum.first_agent, sum.is_mixed) = (part.first_agent, part.is_mixed);
                (sum.is_remote, sum.workflow) = (part.is_remote, part.workflow);
            }
            (None, None) => sum.workflow = part.workflow.or(sum.workflow),
            (Some(_), None) => {}
        }
        sum.agents += part.agents;
        sum.has_model |= part.has_model;
        sum.has_tool |= part.has_tool;
        sum.serves_a2a |= part.serves_a2a;
        sum.has_probe |= part.has_probe;
        sum.tokens += part.tokens;
        sum.busy_until = sum.busy_until.max(part.busy_until);
        sum.extent = part.extent.map(|extent| hull(sum.extent, extent));
    }
}

/// The shortest stretch that holds both.
pub fn hull(known: Option<(Nanos, Nanos)>, (start, end): (Nanos, Nanos)) -> (Nanos, Nanos) {
    known.map_or((start, end), |known| (known.0.min(start), known.1.max(end)))
}
