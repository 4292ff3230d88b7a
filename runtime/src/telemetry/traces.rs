//! Every call is in a W3C trace, whose id goes into logs, events and timelines.
//!
//! Spans are a large part of a call's cost, so they are made only for a trace that a collector will get.

use std::sync::OnceLock;

use opentelemetry::{
    Context,
    context::{FutureExt, WithContext},
    propagation::{Extractor, TextMapPropagator},
    trace::{SpanContext, TraceContextExt, TraceFlags, TraceState},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{IdGenerator, RandomIdGenerator},
};
use tracing::{Instrument, Span, instrument::Instrumented};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Unset without a collector.
pub(super) static SAMPLING: OnceLock<Sampling> = OnceLock::new();

#[derive(Clone, Copy)]
pub(super) struct Sampling {
    /// Of the traces to record.
    pub(super) share: f64,
    /// If so, the share is only of those that start here.
    pub(super) follows_caller: bool,
}

pub struct Trace {
    parent: Context,
    is_recorded: bool,
}

impl Trace {
    /// The trace that `traceparent` names, or if it names none, no trace at all.
    pub fn continuing(traceparent: &str) -> Self {
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Traceparent(traceparent));
        let is_recorded = SAMPLING.get().is_some() && parent.span().span_context().is_sampled();
        Self { parent, is_recorded }
    }

    /// The caller's trace, or else a new one.
    pub fn of_call(traceparent: Option<&str>) -> Self {
        if let Some(callers) = traceparent.map(Self::continuing).filter(|trace| trace.parent.has_active_span()) {
            return match SAMPLING.get() {
                Some(&Sampling { share, follows_caller: false }) => callers.decided_anew(rand::random_bool(share)),
                _ => callers,
            };
        }
        if SAMPLING.get().is_some_and(|sampling| rand::random_bool(sampling.share)) {
            return Self { parent: Context::new(), is_recorded: true };
        }
        let ids = RandomIdGenerator::default();
        let root =
            SpanContext::new(ids.new_trace_id(), ids.new_span_id(), TraceFlags::NOT_SAMPLED, true, TraceState::NONE);
        Self { parent: Context::new().with_remote_span_context(root), is_recorded: false }
    }

    /// The flag travels on, so that the other servers follow this decision.
    fn decided_anew(self, is_recorded: bool) -> Self {
        let callers = self.parent.span().span_context().clone();
        let flags = callers.trace_flags().with_sampled(is_recorded);
        let parent =
            SpanContext::new(callers.trace_id(), callers.span_id(), flags, true, callers.trace_state().clone());
        Self { parent: Context::new().with_remote_span_context(parent), is_recorded }
    }

    /// Runs `work` in this trace, and in `span` if the trace is recorded.
    pub fn run<F: Future>(self, span: impl FnOnce() -> Span, work: F) -> WithContext<Instrumented<F>> {
        let span = if self.is_recorded { span() } else { Span::none() };
        if self.is_recorded {
            // This fails only for a span that is switched off.
            let _ = span.set_parent(self.parent.clone());
        }
        work.instrument(span).with_context(self.parent)
    }
}

/// The one header, as the propagator wants to read it.
struct Traceparent<'a>(&'a str);

impl Extractor for Traceparent<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        (name == "traceparent").then_some(self.0)
    }

    fn keys(&self) -> Vec<&str> {
        vec!["traceparent"]
    }
}

/// `span` if the current trace is recorded, and otherwise none.
pub fn child(span: impl FnOnce() -> Span) -> Span {
    if Span::current().is_none() { Span::none() } else { span() }
}

/// The current W3C `traceparent`; empty outside any trace.
pub fn traceparent() -> String {
    describe(|span| format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()))
}

/// The current trace's id; empty outside any.
pub fn trace_id() -> String {
    describe(|span| span.trace_id().to_string())
}

fn describe(text_of: impl FnOnce(&SpanContext) -> String) -> String {
    Context::map_current(|context| {
        Some(context.span().span_context()).filter(|span| span.is_valid()).map(text_of).unwrap_or_default()
    })
}
