//! A [`Status`] in Prometheus's text format. Nothing is counted here: these are the library's own figures.

use std::fmt;

use forebay::{CacheStats, EvictStats, FeedStats, LOAD_BUCKETS, OriginStats, QueueStats, RedisHealth};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Status;

/// A name, its help, and how to read it from one thing. A name that ends in `_total` is a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);
type Labels = Vec<(&'static str, String)>;

#[rustfmt::skip]
const NODE: &[Metric<Status>] = &[
    ("ready", "1 once warming is over.", |node| node.ready.into()),
    ("uptime_seconds", "How long the node has run.", |node| node.uptime_seconds),
    ("memory_bytes", "The size of the entries in memory.", |node| node.stats.memory_bytes as f64),
    ("memory_budget_bytes", "The most that they may take.", |node| node.stats.memory_budget as f64),
    ("memory_entries", "The entries in memory.", |node| node.stats.memory_entries as f64),
    ("client_memory_bytes", "The large requests and replies that are held for clients.", |node| node.client_memory_bytes as f64),
    ("client_memory_budget_bytes", "The most that they may take.", |node| node.client_memory_budget as f64),
    ("client_memory_refusals_total", "Times that there was no room for one.", |node| node.client_memory_refusals as f64),
    ("tasks", "Running tasks: one for each client, and the node's own.", |node| node.tasks as f64),
    ("database_up", "1 if the database answered the latest check.", |node| node.servers.database_fault.is_none().into()),
    ("redis_failing", "1 while Redis is configured and out of use.", |node| node.stats.redis_fault.is_some().into()),
    ("undelivered_invalidations", "Invalidations that have yet to reach Redis.", |node| node.stats.undelivered as f64),
];

#[rustfmt::skip]
const CACHE: &[Metric<CacheStats>] = &[
    ("missing_loads_total", "Keys that were loaded and had no row.", |cache| cache.missing_loads as f64),
    ("in_step", "1 while the node has proof that it has heard of every change.", |cache| cache.in_step.into()),
    ("filter_bytes", "The size of the Bloom filter in use.", |cache| cache.filter_bytes.unwrap_or(0) as f64),
    ("audited_total", "Entries that were compared with the database.", |cache| cache.audited as f64),
    ("audit_differences_total", "Entries that differed, and were repaired.", |cache| cache.audit_differences as f64),
];

#[rustfmt::skip]
const ORIGIN: &[Metric<OriginStats>] = &[
    ("statements_total", "Calls to the database.", |origin| origin.statements as f64),
    ("statement_failures_total", "Calls that failed or timed out.", |origin| origin.failures as f64),
    ("shed_total", "Requests that were refused to keep within the limits.", |origin| origin.shed as f64),
    ("breaker_open", "1 while the database is left alone, because calls kept failing.", |origin| origin.fault.is_some().into()),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueStats>] = &[
    ("queue_writes", "Writes that wait to be applied, from all nodes.", |queue| queue.queued as f64),
    ("queue_capacity", "The most writes that the queue takes.", |queue| queue.capacity as f64),
    ("queue_oldest_seconds", "How long the oldest queued write has waited.", |queue| queue.oldest_seconds),
    ("queue_set_aside", "Acknowledged writes that the database refused.", |queue| queue.set_aside as f64),
    ("queue_failing", "1 while writes cannot be queued or flushed.", |queue| queue.fault.is_some().into()),
];

#[rustfmt::skip]
const FEED: &[Metric<FeedStats>] = &[
    ("follower", "1 if this node reads the feed.", |feed| feed.following.into()),
    ("follower_lag_seconds", "How long the oldest unanswered probe has waited.", |feed| feed.lag_seconds),
];

#[rustfmt::skip]
const EVICT: &[Metric<EvictStats>] = &[
    ("evicted_keys_total", "Keys that an evict rule asked Redis to delete.", |rule| rule.evicted as f64),
    ("evict_scans_total", "Scans for keys that could not be known.", |rule| rule.scans as f64),
    ("evict_refused_scans_total", "Times that such a scan was needed and not allowed.", |rule| rule.refused_scans as f64),
    ("evict_failing", "1 while an evict rule cannot delete keys.", |rule| rule.fault.is_some().into()),
];

const REDIS_UP: &[Metric<RedisHealth>] =
    &[("redis_up", "1 if a Redis primary answered the latest check.", |redis| redis.reachable.into())];

#[rustfmt::skip]
const REDIS: &[Metric<RedisHealth>] = &[
    ("redis_memory_bytes", "The memory that a Redis primary uses.", |redis| redis.used_memory as f64),
    ("redis_max_memory_bytes", "Its maxmemory, or 0 if that is unset.", |redis| redis.max_memory as f64),
    ("redis_system_memory_bytes", "The memory of its machine, or 0 if it does not say.", |redis| redis.system_memory as f64),
    ("redis_connections", "Its clients, ours or not.", |redis| redis.connections as f64),
    ("redis_keys", "The keys in its database, ours or not.", |redis| redis.keys as f64),
];

impl Status {
    pub(crate) fn into_metrics(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("forebay"), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut page, &registry).expect("a String takes any text");
        page
    }

    fn encode_caches(&self, page: &mut Page) -> fmt::Result {
        let (mut reads, mut writes, mut origins, mut queues) = (vec![], vec![], vec![], vec![]);
        for cache in &self.stats.caches {
            let and = |label, value: &str| vec![("cache", cache.name.clone()), (label, value.to_owned())];
            let counts = &cache.reads;
            let sources = [
                ("memory", &counts.memory),
                ("redis", &counts.redis),
                ("database", &counts.database),
                ("filter", &counts.filter),
                ("stale", &counts.stale),
                ("failed", &counts.failed),
            ];
            reads.extend(sources.map(|(source, count)| (and("source", source), count)));
            origins.push((and("kind", "read"), &cache.origin));
            let Some(written) = &cache.writes else { continue };
            writes.push((and("outcome", "accepted"), &written.accepted));
            writes.push((and("outcome", "failed"), &written.failed));
            origins.push((and("kind", "write"), &written.origin));
            queues.extend(written.queue.iter().map(|queue| (vec![("cache", cache.name.clone())], queue)));
        }
        page.add(
            &[("reads_total", "Reads, by where they were answered.", |count: &u64| *count as f64)],
            &reads,
        )?;
        page.add(
            &[("writes_total", "Writes, by how they were answered.", |count: &u64| *count as f64)],
            &writes,
        )?;
        page.add(CACHE, &labelled("cache", &self.stats.caches, |cache| &cache.name))?;
        page.add(ORIGIN, &origins)?;
        page.add_latencies(&origins)?;
        page.add(QUEUE, &queues)
    }
}

impl Collector for Status {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        let build = vec![("version", self.version.to_owned()), ("namespace", self.namespace.clone())];
        page.add(&[("build_info", "The node's version and namespace.", |_| 1.0)], &[(build, &())])?;
        page.add(NODE, &[(Vec::new(), self)])?;
        self.encode_caches(&mut page)?;
        page.add(FEED, &labelled("feed", &self.stats.feeds, |feed| &feed.id))?;

        let mut redis = labelled("address", &self.servers.redis, |redis| &redis.address);
        page.add(REDIS_UP, &redis)?;
        redis.retain(|(_, redis)| redis.reachable);
        page.add(REDIS, &redis)?;

        // Two rules may follow one table.
        let mut rules = labelled("table", &self.stats.evict_rules, |rule| &rule.table);
        rules
            .iter_mut()
            .enumerate()
            .for_each(|(index, (labels, _))| labels.push(("rule", index.to_string())));
        page.add(EVICT, &rules)?;

        let alerts = self.alerts.iter().map(|alert| &alert.condition);
        let alerts =
            alerts.map(|alert| (vec![("name", alert.name.into()), ("subject", alert.subject.clone())], &()));
        page.add(
            &[("alert_firing", "1 for each alert that is firing.", |_| 1.0)],
            &alerts.collect::<Vec<_>>(),
        )
    }
}

fn labelled<'a, T>(label: &'static str, things: &'a [T], value: fn(&T) -> &String) -> Vec<(Labels, &'a T)> {
    things.iter().map(|thing| (vec![(label, value(thing).clone())], thing)).collect()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn add<T>(&mut self, metrics: &[Metric<T>], things: &[(Labels, &T)]) -> fmt::Result {
        for (name, help, read) in metrics.iter().filter(|_| !things.is_empty()) {
            let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
            let mut family = self.0.encode_descriptor(name, help, None, kind)?;
            // A counter's sample is written like a gauge's. That keeps `_total` in the family's name, as the classic
            // format wants and every scraper takes.
            for (labels, thing) in things {
                if labels.is_empty() {
                    family.encode_gauge(&read(thing))?;
                } else {
                    family.encode_family(labels)?.encode_gauge(&read(thing))?;
                }
            }
        }
        Ok(())
    }

    fn add_latencies(&mut self, origins: &[(Labels, &OriginStats)]) -> fmt::Result {
        let help = "How long calls to the database took.";
        let mut family =
            self.0.encode_descriptor("statement_duration_seconds", help, None, MetricType::Histogram)?;
        origins.iter().try_for_each(|(labels, origin)| {
            let bounds = LOAD_BUCKETS.into_iter().chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(origin.latencies.iter().copied()).collect();
            let count = origin.latencies.iter().sum();
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(
                origin.seconds,
                count,
                &buckets,
                None,
            )
        })
    }
}
