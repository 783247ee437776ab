//! The fields of a span, under the names that each format gives them.

use rustc_hash::FxHashMap;

use super::{
    attributes::Attributes,
    json::{Json, Key},
    span::{Kind, Name, Names, Role, Span, hash},
};
use crate::base::units::{MICROSECOND, Nanos, YEAR};

/// One JSON object, which may be a span or an envelope of some.
#[derive(Default)]
pub struct Record<'a> {
    trace_id: Option<Json<'a>>,
    span_id: Option<Json<'a>>,
    /// Phoenix has one beside the span's id, for its own database.
    id: Option<Json<'a>>,
    parent_id: Option<Json<'a>>,
    references: Option<Json<'a>>,
    name: Option<Json<'a>>,
    start_nanos: Option<Json<'a>>,
    end_nanos: Option<Json<'a>>,
    start: Option<Json<'a>>,
    end: Option<Json<'a>>,
    timestamp: Option<Json<'a>>,
    duration: Option<Json<'a>>,
    kind: Option<Json<'a>>,
    /// What Langfuse takes it for.
    observation: Option<Json<'a>>,
    status: Option<Json<'a>>,
    shared: Option<Json<'a>>,
    model: Option<Json<'a>>,
    usage_details: Option<Json<'a>>,
    usage: Option<Json<'a>>,
    resource: Option<Json<'a>>,
    process_id: Option<Json<'a>>,
    processes: Option<Json<'a>>,
    attributes: Attributes<'a>,
}

impl<'a> Record<'a> {
    pub fn set(&mut self, key: Key<'a>, value: Json<'a>) {
        // Phoenix's data frames have a column for each attribute.
        if let Some(name) = key.0.strip_prefix("attributes.") {
            return self.attributes.add(name.to_owned().into(), value);
        }
        let field = match &key.letters().collect::<Vec<_>>()[..] {
            b"traceid" | b"context.traceid" => &mut self.trace_id,
            b"spanid" | b"context.spanid" => &mut self.span_id,
            b"id" => &mut self.id,
            b"parentspanid" | b"parentid" | b"parentobservationid" | b"parent" | b"parentspancontext" => {
                self.parent_id = if value.is_object() { value.get("spanid") } else { Some(value) };
                return;
            }
            b"context" | b"spancontext" => {
                self.trace_id = value.get("traceid").or(self.trace_id);
                self.span_id = value.get("spanid").or(self.span_id);
                return;
            }
            b"references" => &mut self.references,
            b"name" | b"operationname" => &mut self.name,
            b"starttimeunixnano" => &mut self.start_nanos,
            b"endtimeunixnano" => &mut self.end_nanos,
            b"starttime" => &mut self.start,
            b"endtime" => &mut self.end,
            b"timestamp" => &mut self.timestamp,
            b"duration" => &mut self.duration,
            b"kind" | b"spankind" => &mut self.kind,
            b"type" => &mut self.observation,
            b"status" | b"statuscode" | b"level" => &mut self.status,
            b"shared" => &mut self.shared,
            b"model" | b"providedmodelname" => &mut self.model,
            b"usagedetails" => &mut self.usage_details,
            b"usage" => &mut self.usage,
            b"resource" | b"process" | b"localendpoint" => &mut self.resource,
            b"processid" => &mut self.process_id,
            b"processes" => &mut self.processes,
            b"attributes" | b"tags" => return self.attributes.add_all(value),
            // Langfuse keeps what it was sent over OTLP here.
            b"metadata" => {
                if let Some(attributes) = value.get("attributes") {
                    self.attributes.add_all(attributes);
                }
                self.resource = value.get("resourceattributes").or(self.resource);
                return;
            }
            _ => return,
        };
        *field = Some(value);
    }

    pub fn is_span(&self) -> bool {
        // Langfuse's traces and scores have an id and a timestamp too.
        let is_timed = self.start.or(self.start_nanos).or(self.timestamp.and(self.duration)).is_some();
        self.span_id.or(self.process_id).is_some() || self.id.and(self.trace_id).is_some() && is_timed
    }

    /// `None` if its times can't be used.
    pub fn span(&self, names: &mut Names) -> Option<Span> {
        let (start, end) = self.times()?;
        let label = self.name.map(Json::text).unwrap_or_default();
        let trace = self.trace_id.map_or(0, Json::id);
        let mut span = Span {
            trace,
            id: self.span_id.or(self.id).map_or(0, Json::span_id),
            parent: self.parent_id.map(Json::span_id).filter(|&id| id != 0).unwrap_or_else(|| self.referred_to(trace)),
            start,
            end: end.unwrap_or(start).max(start),
            is_open: end.is_none(),
            instance: self.process_id.map_or(0, |id| hash(id.text()) as u32),
            label: hash(&label) as u32,
            kind: self.kind(),
            failed: self.has_failed(),
            is_observation: self.observation.is_some(),
            is_shared: self.shared.is_some_and(|shared| shared.text() == "true"),
            ..Span::default()
        };
        // Phoenix puts OpenInference's kind where others have OpenTelemetry's.
        let stated_role = self.observation.or(self.kind).map(Json::text);
        self.attributes.describe(&mut span, &label, stated_role.as_deref(), names);
        if let Some(model) = self.model {
            span.model = names.add(&model.text());
        }
        let in_tokens = |usage: &Json<'_>| usage.get("unit").is_none_or(|unit| unit.text() == "TOKENS");
        let stated =
            || self.usage_details.into_iter().chain(self.usage.filter(in_tokens)).find_map(Attributes::usage_in);
        span.usage = self.attributes.usage().or_else(stated).map(Box::new);
        if span.role == Role::Other && span.usage.is_some() && span.model != Name::NONE {
            span.role = Role::Model;
        }
        (span.duration() <= YEAR && span.end < i64::MAX as Nanos / 2).then_some(span)
    }

    fn times(&self) -> Option<(Nanos, Option<Nanos>)> {
        if let Some(start) = self.start_nanos {
            let end = self.end_nanos.map_or(Some(0), |end| end.time(1))?;
            return Some((start.time(1)?, Some(end).filter(|&end| end > 0)));
        }
        let start = self.start.or(self.timestamp)?;
        if let Some(end) = self.end {
            return Some((start.instant()?, Some(end.instant()?)));
        }
        // Jaeger and Zipkin count microseconds.
        let start = start.time(MICROSECOND).or_else(|| start.instant())?;
        let Some(duration) = self.duration else { return Some((start, None)) };
        let duration =
            duration.time(MICROSECOND).or_else(|| crate::import::quantity::parse_time(&duration.text()).ok())?;
        Some((start, Some(start.checked_add(duration)?)))
    }

    /// Jaeger lists links beside the parent. As there, one in the same trace stands in for a parent if there is none.
    fn referred_to(&self, trace: u128) -> u64 {
        let is_link = |reference: &Json<'_>| reference.get("reftype").is_some_and(|kind| kind.text() != "CHILD_OF");
        let references = self.references.into_iter().flat_map(Json::items);
        let in_trace = references.filter(|reference| reference.get("traceid").is_none_or(|id| id.id() == trace));
        in_trace.min_by_key(is_link).and_then(|parent| parent.get("spanid")).map_or(0, Json::span_id)
    }

    fn kind(&self) -> Kind {
        let Some(kind) = self.kind.or(self.attributes.get("span.kind")) else { return Kind::Internal };
        // JavaScript's SDK numbers the kinds from zero, and OTLP from one.
        let number = kind.number().map(|number| if self.duration.is_some() { number + 1.0 } else { number });
        let word = kind.text().to_ascii_uppercase();
        match (number, word.rsplit(['_', '.']).next()) {
            (Some(2.0), _) | (_, Some("SERVER")) => Kind::Server,
            (Some(3.0), _) | (_, Some("CLIENT")) => Kind::Client,
            (Some(4.0 | 5.0), _) | (_, Some("PRODUCER" | "CONSUMER")) => Kind::Messaging,
            _ => Kind::Internal,
        }
    }

    fn has_failed(&self) -> bool {
        let code = self.status.map(|status| status.get("code").or_else(|| status.get("statuscode")).unwrap_or(status));
        let is_error =
            |code: Json<'_>| code.number() == Some(2.0) || code.text().to_ascii_uppercase().ends_with("ERROR");
        let state = self.attributes.get("a2a.task.state").map(|state| state.text().to_ascii_lowercase());
        code.or(self.attributes.get("otel.status_code")).is_some_and(is_error)
            || self.attributes.has_error
            || self.attributes.get("error.type").is_some()
            || state.is_some_and(|state| state.ends_with("failed") || state.ends_with("rejected"))
    }

    /// Gives its service to the spans in it, itself included, that have none yet.
    pub fn name_services(&self, spans: &mut [Span], names: &mut Names) {
        if spans.is_empty() {
            return;
        }
        let own = self.resource.map(|resource| service(resource, names));
        let mut by_process = FxHashMap::default();
        if let Some(processes) = self.processes {
            processes.each_entry(|id, process| _ = by_process.insert(hash(id.0) as u32, service(process, names)));
        }
        if own.is_none() && by_process.is_empty() {
            return;
        }
        for span in spans.iter_mut().filter(|span| span.service == Name::NONE) {
            if let Some(found) = by_process.get(&span.instance).copied().or(own) {
                (span.service, span.instance) = found;
            }
        }
    }
}

/// Its name, and a hash of its instance.
fn service(resource: Json<'_>, names: &mut Names) -> (Name, u32) {
    let mut attributes = Attributes::default();
    attributes.add_all(resource.get("attributes").or_else(|| resource.get("tags")).unwrap_or(resource));
    let name = resource.get("servicename").or(attributes.get("service.name")).map(Json::text).unwrap_or_default();
    let instance = ["service.instance.id", "host.name", "ipv4"].map(|key| attributes.get(key).map(Json::text));
    (names.add(&name), hash(instance) as u32)
}
