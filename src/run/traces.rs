//! Takes finished request trees from the engine, explains them, and passes them on.

use std::sync::Arc;

use crate::{
    record::{Explainer, Explanation, RequestTrace, Tracing, Tree},
    scenario::Plan,
};

pub struct TraceCollector {
    explainer: Explainer,
    listeners: Vec<flume::Sender<Arc<RequestTrace>>>,
}

impl TraceCollector {
    /// `None` if no request is traced.
    pub fn new(plan: &Plan, tracing: &Tracing) -> Option<Self> {
        let names = || plan.agents.iter().map(|agent| agent.name.clone()).collect();
        (tracing.share > 0.0).then(|| Self { explainer: Explainer::new(names()), listeners: tracing.listeners.clone() })
    }

    /// It waits for a listener that is full.
    pub fn add(&mut self, trees: Vec<Tree>) {
        for tree in trees {
            let used = self.explainer.add(&tree);
            if !self.listeners.is_empty() {
                let trace = Arc::new(tree.to_trace(&self.explainer.names, &used, usize::MAX));
                self.listeners.retain(|listener| listener.send(trace.clone()).is_ok());
            }
        }
    }

    pub fn finish(mut self, last: Vec<Tree>) -> Explanation {
        self.add(last);
        self.explainer.finish()
    }
}
