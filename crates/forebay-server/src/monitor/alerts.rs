//! Turns conditions, which come and go with each check, into alerts that start once and clear once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

/// How many checks in a row must find a condition, so that one slow reply wakes nobody.
const CHECKS_TO_START: u32 = 2;
/// How many in a row must not, so that a figure that hovers at its limit gives one alert.
const CHECKS_TO_CLEAR: u32 = 4;

/// Something that is wrong at one check.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Condition {
    /// The Prometheus rule for the same has this name after `Forebay`.
    pub(super) name: &'static str,
    /// The cache, server, feed or table.
    pub(super) subject: String,
    pub(super) message: String,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Alert {
    #[serde(flatten)]
    pub(super) condition: Condition,
    since: Timestamp,
}

/// An alert has started or cleared.
pub(super) struct Event {
    alert: Alert,
    firing: bool,
}

struct Tracked {
    alert: Alert,
    firing: bool,
    /// The checks in a row that have disagreed with `firing`.
    dissent: u32,
}

#[derive(Default)]
pub(super) struct Alerts(BTreeMap<(&'static str, String), Tracked>);

impl Alerts {
    pub(super) fn firing(&self) -> Vec<Alert> {
        self.0.values().filter(|tracked| tracked.firing).map(|tracked| tracked.alert.clone()).collect()
    }

    /// Takes the conditions of one check.
    pub(super) fn update(&mut self, conditions: Vec<Condition>, now: Timestamp) -> Vec<Event> {
        let mut found: BTreeMap<_, _> =
            conditions.into_iter().map(|found| ((found.name, found.subject.clone()), found)).collect();
        for (key, condition) in &found {
            let alert = Alert { condition: condition.clone(), since: now };
            self.0.entry(key.clone()).or_insert(Tracked { alert, firing: false, dissent: 0 });
        }
        let mut events = Vec::new();
        self.0.retain(|key, tracked| {
            let holds = found.remove(key).map(|latest| tracked.alert.condition = latest).is_some();
            tracked.dissent = if holds == tracked.firing { 0 } else { tracked.dissent + 1 };
            if tracked.dissent == if holds { CHECKS_TO_START } else { CHECKS_TO_CLEAR } {
                (tracked.firing, tracked.dissent) = (holds, 0);
                events.push(Event { alert: tracked.alert.clone(), firing: holds });
            }
            holds || tracked.firing
        });
        events
    }
}

impl Event {
    pub(super) fn log(&self) {
        let Condition { name, subject, message } = &self.alert.condition;
        if self.firing {
            tracing::warn!(alert = name, subject, "alert firing: {message}");
        } else {
            tracing::info!(alert = name, subject, "alert resolved");
        }
    }

    /// `text` is the field that chat services show.
    pub(super) fn payload(&self, namespace: &str, node: &str) -> Value {
        let Condition { name, subject, message } = &self.alert.condition;
        let (status, detail) = if self.firing { ("firing", message) } else { ("resolved", subject) };
        json!({
            "status": status,
            "name": name,
            "subject": subject,
            "message": message,
            "since": self.alert.since,
            "namespace": namespace,
            "node": node,
            "text": format!("Forebay {namespace} on {node}: {name} {status}: {detail}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `x` is a check that finds the condition. In the answer, `+` is a start and `-` a clearing.
    fn events_of(checks: &str) -> String {
        let mut alerts = Alerts::default();
        let condition = Condition { name: "Test", subject: "film".into(), message: String::new() };
        let check = |check| {
            let found = (check == 'x').then(|| condition.clone());
            let events = alerts.update(found.into_iter().collect(), Timestamp::UNIX_EPOCH);
            events.first().map_or('.', |event| if event.firing { '+' } else { '-' })
        };
        checks.chars().map(check).collect()
    }

    #[test]
    fn a_blip_starts_nothing_and_a_hovering_figure_gives_one_alert() {
        assert_eq!(events_of("x.x.x."), "......");
        assert_eq!(events_of("xxxx..x...x.....xx"), ".+............-..+");
    }
}
